#!/bin/sh
# Runs the command that it is named after as the owner of the container's working folder,
# so that what the command writes there belongs to you and not to root.
program=/usr/local/bin/${0##*/}
if [ "$(id -u)" != 0 ] || [ "$(stat -c %u /work)" = 0 ]; then
    exec "$program" "$@"
fi
# That user has no name or home in here.
export LOGNAME=operator HOME=/tmp
exec setpriv --reuid "$(stat -c %u /work)" --regid "$(stat -c %g /work)" --clear-groups "$program" "$@"
