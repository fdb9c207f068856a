#!/bin/sh
# Written by cluster. PAM runs it for each SSH login, and goes by whether it succeeds.

PATH=/usr/sbin:/usr/bin:/sbin:/bin
node=@NODE@

# Admins don't depend on Slurm to get in. Nor does the account that receives backups, which has no shell to use.
is_admin() {
    [ "$PAM_USER" = cluster-backup ] || [ "$(id -u -- "$PAM_USER")" = 0 ] || sudo -n -l -U "$PAM_USER" /bin/sh >/dev/null 2>&1
}

case ${1:-} in
is-admin) is_admin ;;
is-confined)
    # With keyboard-interactive logins, pam_slurm_adopt moves another process than the session's.
    [ "$PAM_TYPE" != open_session ] || grep -q '^0::/system.slice/.*slurmstepd.scope/job_' /proc/self/cgroup && exit 0
    echo "This session could not be put into your job on $node. Log in with a key, or use: srun --overlap --jobid ID --pty bash"
    exit 1
    ;;
*)
    ! is_admin || exit 0
    jobs=$(timeout 20 squeue --all --noheader --user="$PAM_USER" --nodelist="$node" --states=RUNNING 2>/dev/null)
    [ -z "$jobs" ] || exit 0
    echo "You have no job running on $node. To get a shell there: srun -w $node --pty bash"
    exit 1
    ;;
esac
