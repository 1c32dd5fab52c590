horus_library(horus_base fmt::fmt Threads::Threads)
