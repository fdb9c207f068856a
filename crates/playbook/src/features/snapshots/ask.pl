#!/usr/bin/perl
# Written by `cluster up`. Passes the question on standard input to answer.pl, and prints the answer.
# It succeeds only if the answer was whole.
use strict;
use warnings;
use Socket;

socket(my $server, AF_UNIX, SOCK_STREAM, 0) or die "$!\n";
connect($server, pack_sockaddr_un('/run/cluster-snapshots.socket'))
    or die "the service for snapshots does not answer: $!\n";
read(STDIN, my $question, 16384);
syswrite($server, $question);
shutdown($server, 1);
while (my $head = <$server>) {
    my ($kind, $length) = split ' ', $head;
    read($server, my $bytes, $length) == $length or last;
    if ($kind eq 'data') { print $bytes or die "$!\n"; next }
    close STDOUT or die "$!\n";
    print STDERR $bytes;
    exit($kind eq 'done' ? 0 : 1);
}
die "the answer was cut short; try again\n";
