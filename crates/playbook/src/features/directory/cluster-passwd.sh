#!/bin/sh
# Written by cluster. Sets a person's password in the directory; they change it with `passwd`.

if [ $# != 1 ] || [ "$(id -u)" != 0 ]; then
    echo 'usage: sudo cluster-passwd NAME' >&2
    exit 2
fi
entry="uid=$1,ou=people,dc=cluster"
[ ! -t 0 ] || exec ldappasswd -Q -Y EXTERNAL -H ldapi:/// -S "$entry"
IFS= read -r password || [ -n "$password" ] || exit 1
printf %s "$password" | ldappasswd -Q -Y EXTERNAL -H ldapi:/// -T /dev/stdin "$entry"
