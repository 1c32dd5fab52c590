#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It runs each line that arrives on the second serial port as a command,
# and answers with the output and the exit status.
/bin/busybox --install -s /bin
mkdir -p /dev /proc /sys /mnt
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
for module in /modules/*; do insmod "$module"; done

exec </dev/ttyS1 >/dev/ttyS1 2>&1
stty raw -echo
printf '\n#status 0\n'
# In a subshell, since this process inherits background jobs, and BusyBox's `read` drops what it has
# of a line when a child ends.
(
  while read -r command; do
    sh -ec "$command" </dev/null
    printf '\n#status %d\n' $?
  done
)
exit
