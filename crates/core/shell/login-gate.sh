#!/bin/sh
# Written by cluster. PAM runs it for each SSH login, and lets the person in if it succeeds.

PATH=/usr/sbin:/usr/bin:/sbin:/bin
node=@NODE@

[ "$(id -u -- "$PAM_USER")" != 0 ] || exit 0
# Admins don't depend on Slurm to get in.
! sudo -n -l -U "$PAM_USER" /bin/sh >/dev/null 2>&1 || exit 0
jobs=$(timeout 20 squeue --all --noheader --user="$PAM_USER" --nodelist="$node" --states=RUNNING 2>/dev/null)
[ -z "$jobs" ] || exit 0
echo "You have no job running on $node. To get a shell there: srun -w $node --pty bash"
exit 1
