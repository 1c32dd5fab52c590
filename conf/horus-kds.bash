# shellcheck shell=bash
# Completion for horus-kds.
complete -o default -W '--config --listen --metrics --check --help --version' horus-kds
