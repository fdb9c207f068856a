#!/usr/bin/perl
# Written by `cluster up`. Runs as root for each connection to the socket, and gives a person their own files.
#
# A question is the person's uid, a verb and its arguments, with NULs between them. The kernel says who asks.
# An answer is frames, each a line `KIND LENGTH` and that many bytes: any number of `data`, then `done` or `failed`.
#
# The rule: a person gets an entry only if they owned it in that snapshot, and could reach it then and now.
# No link is ever followed. With the argument `relay`, the question goes on to the node that takes the snapshots.
use strict;
use warnings;
use Socket;

my $RESTIC = '/usr/local/sbin/cluster-restic';
my $PROGRAM = '/usr/local/sbin/cluster-snapshots';
my $DATA = '/var/lib/cluster/snapshots';
my $JSON_TEXT = qr/(?:[^"\\]++|\\.)*+/;
my $BLOCK = 512;
my ($uid, $name, %complaints);
$ENV{PATH} = '/usr/sbin:/usr/bin:/sbin:/bin';
$| = 1;

sub frame { my ($kind, $bytes) = @_; print "$kind ", length $bytes, "\n$bytes" }

# Starts a program, and returns its output.
sub start {
    my ($input, @command) = @_;
    open(my $complaints, '+>', undef) or die "$!\n";
    pipe(my $reader, my $writer) or die "$!\n";
    syswrite($writer, $input);
    close $writer;
    my $pid = open(my $output, '-|') // die "$!\n";
    if ($pid) { $complaints{$output} = $complaints; return $output }
    open(STDIN, '<&', $reader) && open(STDERR, '>&', $complaints) && exec @command;
    exit 127;
}

# Waits for that program, and returns what it has said. restic's words can name other people's files.
sub finish {
    my ($output, $is_public) = @_;
    my $complaints = $complaints{$output};
    my $has_succeeded = close $output;
    # So ends a restic whose connection has failed.
    my $is_cut_off = ($? & 127) == 9 && !$is_public;
    seek($complaints, 0, 0);
    read($complaints, my $words, 2000);
    return $words if $has_succeeded;
    warn $words if $words;
    die $words if $is_public;
    my ($target) = `$PROGRAM report` =~ /^target (.*)/m;
    my $why = $is_cut_off ? "$target, which stores them, is off or has none yet" : '`cluster status` may say why';
    die "the snapshots can't be read now: $why\n", $uid == 0 ? $words : '';
}

sub pass_on { my ($output) = @_; while (sysread($output, my $bytes, 1 << 16)) { frame('data', $bytes) } }

sub unescape {
    my %letters = (n => "\n", t => "\t", r => "\r", b => "\b", f => "\f");
    return $_[0] =~ s{\\(?:u(\w{4})|(.))}{ defined $1 ? do { utf8::encode(my $c = chr hex $1); $c } : $letters{$2} // $2 }ger;
}

# Reads one of restic's JSON objects. Inside a name every quote is escaped, so no name can pass for a key.
sub entry_of {
    my ($json) = @_;
    my %entry = (size => 0, mode => 0);
    ($entry{escaped}) = $json =~ /[{,]"path":"($JSON_TEXT)"/ or return;
    $json =~ /[{,]"$_":"?([\w:.+-]+)/ and $entry{$_} = $1 for qw(type size mode uid gid mtime);
    $entry{uname} = unescape($1) if $json =~ /[{,]"user":"($JSON_TEXT)"/;
    return { %entry, path => unescape($entry{escaped}) };
}

sub tell_of {
    my ($snapshot, $entry) = @_;
    frame('data', join(' ', $snapshot, @$entry{qw(type size mode uid gid mtime)}, qq("$entry->{escaped}"\n)));
}

# A uid can pass to another person, so the owner's name counts too where restic gives it.
sub owns { my ($entry) = @_; $uid == 0 || $entry->{uid} == $uid && ($entry->{uname} || $name) eq $name }

sub start_finding { my ($path, @options) = @_; start('', $RESTIC, 'find', '--json', @options, $path =~ s/([\\*?\[\]])/\\$1/gr) }

# The next entry that `restic find` prints, and the snapshot's id if the entry is its last.
sub next_match {
    my ($matches) = @_;
    local $/ = '{"path":"';
    my $piece = <$matches> // return;
    return (scalar entry_of("$/$piece"), $piece =~ /,"snapshot":"([0-9a-f]{64})"/);
}

# Whether the nearest of the directories that still exists lets the person in. This also minds ACLs.
sub reaches_now {
    my ($groups, @above) = @_;
    my ($nearest) = grep { -d } reverse '/', @above;
    return system('setpriv', "--reuid=$uid", "--regid=$groups->[0]", '--groups=' . join(',', @$groups), 'test', '-x', $nearest) == 0;
}

# The entry at the path, and then those in it. Nothing if it is absent, or where the person can't look.
sub look_up {
    my ($snapshot, $path) = @_;
    my @above;
    unshift @above, $1 while ($above[0] // $path) =~ m{\A(.+)/}s;
    my $listing = start('', $RESTIC, 'ls', '--json', $snapshot, @above, $path);
    # Only `find` gives the owner's name.
    my $matches = $uid == 0 ? undef : start_finding($path, '--snapshot', $snapshot);
    my @groups = $uid == 0 ? () : split ' ', `id -G $uid 2>/dev/null`;
    my %is_above = map { $_ => 1 } @above;
    my ($is_closed, @found, @inside);
    while (my $line = <$listing>) {
        my $entry = entry_of($line) or next;
        if ($is_above{ $entry->{path} }) {
            my $may_enter = $entry->{mode} & (grep({ $_ == $entry->{gid} } @groups) ? 010 : 001);
            $is_closed = 1 if $entry->{type} ne 'dir' || !(owns($entry) || $may_enter);
        }
        push @found, $entry if $entry->{path} eq $path;
        push @inside, $entry if $entry->{path} =~ m{\A\Q$path\E/[^/]+\z};
    }
    finish($listing);
    return if $is_closed || !@found || !($uid == 0 || @groups && reaches_now(\@groups, @above));
    if ($matches) {
        my $named;
        while (!$named && (my ($entry) = next_match($matches))) { $named = $entry if $entry && $entry->{path} eq $path }
        # It would go on with all that is inside.
        $named ? close $matches : finish($matches);
        push @found, $named // return;
    }
    # Names that are not UTF-8 can look alike here, so all that do must be the person's.
    die "it belongs to someone else; its owner or an admin can get it\n" if grep { !owns($_) } @found;
    return ($found[0], @inside);
}

# The entry at the path in each snapshot that has it as the person's.
sub tell_versions {
    my ($path) = @_;
    my $matches = start_finding($path);
    my $own;
    while (my ($entry, $snapshot) = next_match($matches)) {
        $own = $entry if $entry && $entry->{path} eq $path && owns($entry);
        next if !$snapshot;
        tell_of($snapshot, $own) if $own;
        undef $own;
    }
    finish($matches);
}

sub take_bytes { my ($from, $count) = @_; read($from, my $bytes, $count) == $count or die "the snapshot was cut short\n"; $bytes }

# Passes a tar on, without other people's entries and all that is inside those. Returns how many were withheld.
sub pass_own {
    my ($tar) = @_;
    my ($withheld, $closed, $extension, %extended) = (0, "\0", '');
    while (read($tar, my $header, $BLOCK) == $BLOCK) {
        last if $header !~ /[^\0]/;
        my ($end, $owner, $size, $type, $uname, $prefix) = unpack 'Z100 x8 Z8 x8 Z12 x20 a1 x108 Z32 x48 Z155', $header;
        my %entry = (path => length $prefix ? "$prefix/$end" : $end, uid => oct $owner, uname => $uname, size => oct $size, %extended);
        my $left = $entry{size} + -$entry{size} % $BLOCK;
        if ($type eq 'x') {
            my $records = take_bytes($tar, $left);
            $extension = $header . $records;
            while ($records =~ /\A([1-9]\d*) /) { substr($records, 0, $1, '') =~ /\A\d+ (path|uid|uname|size)=(.*)\n\z/s and $extended{$1} = $2 }
            next;
        }
        $type =~ /[025]/ or die "the snapshot has an entry of an unknown kind\n";
        my $is_inside_closed = index($entry{path}, $closed) == 0;
        my $is_given = !$is_inside_closed && owns(\%entry);
        ($withheld, $closed) = ($withheld + 1, $entry{path} =~ s{/?\z}{/}r) if !$is_given && !$is_inside_closed;
        frame('data', $extension . $header) if $is_given;
        ($extension, %extended) = ('');
        while ($left > 0) {
            my $bytes = take_bytes($tar, $left < 1 << 16 ? $left : 1 << 16);
            frame('data', $bytes) if $is_given;
            $left -= length $bytes;
        }
    }
    1 while read($tar, my $rest, $BLOCK);
    frame('data', "\0" x (2 * $BLOCK));
    return $withheld;
}

sub text_of { open(my $file, '<', $_[0]) or return ''; local $/; <$file> // '' }

# Each run that adds or deletes snapshots rewrites the report. Until then, the list is kept.
sub list_snapshots {
    my ($kept, $began) = ('/var/cache/cluster-snapshots/list.json', time);
    return text_of($kept) if ((stat $kept)[9] // 0) > ((stat "$DATA/report")[9] // 'inf');
    my $output = start('', $RESTIC, 'snapshots', '--json');
    my $list = join '', <$output>;
    finish($output);
    my $copy;
    open($copy, '>', "$kept.$$") && print($copy $list) && close($copy) && utime($began, $began, "$kept.$$") && rename("$kept.$$", $kept);
    return $list;
}

# Each run of restic takes much memory, so a person has one at a time. The lock ends with this program.
sub await_turn {
    mkdir '/run/cluster', 0700;
    open(our $turn, '>>', "/run/cluster/snapshots-$uid.lock") or die "$!\n";
    local $SIG{ALRM} = sub { die "another of your requests for snapshots is still running; try again when it is done\n" };
    alarm 60;
    flock($turn, 2) or die "$!\n";
    alarm 0;
}

# Returns the text of the last frame.
sub answer {
    my (undef, $peer) = unpack 'iI', getsockopt(STDIN, SOL_SOCKET, SO_PEERCRED);
    alarm 10;
    read(STDIN, my $question, 16384);
    alarm 0;
    ($uid, my ($verb, $snapshot, $path)) = map { $_ // '' } (split /\0/, $question)[0 .. 3];
    # Another node's root has checked the uid, if the question comes through that account.
    $uid =~ /\A(?:0|[1-9]\d{0,9})\z/ && grep { $peer == $_ } $uid, 0, getpwnam('cluster-backup') // 0
        or die "you can ask only for your own files\n";
    $name = getpwuid($uid) // '';
    await_turn() if $verb ne 'report' || $uid != 0;
    if (@ARGV) {
        my $answer = start($question, $PROGRAM, 'relay');
        pass_on($answer);
        return finish($answer, 'public');
    }
    if ($verb eq 'report') { frame('data', scalar `$PROGRAM report`); return '' }
    die "the homes have not been brought back yet; an admin does that with `cluster snapshots restore`\n"
        if -e "$DATA/restoring" && !-s "$DATA/key";
    if ($verb eq 'snapshots') { frame('data', -s "$DATA/key" ? list_snapshots() : ''); return '' }
    $path =~ m{\A(?:/(?!\.\.?(?:/|\z))[^/]+)+\z} or die "this is not a whole path\n";
    if ($verb eq 'versions') { tell_versions($path); return '' }
    $snapshot =~ /\A[0-9a-f]{64}\z/ && $verb =~ /\A(?:entries|dump)\z/ or die "this is no question about snapshots\n";
    my @entries = look_up($snapshot, $path);
    if ($verb eq 'entries') { tell_of($snapshot, $_) for @entries; return '' }
    @entries or die "that snapshot has no such file of yours\n";
    my $dump = start('', $RESTIC, 'dump', '--quiet', $snapshot, $path);
    my $withheld = $entries[0]{type} eq 'dir' ? pass_own($dump) : do { pass_on($dump); 0 };
    finish($dump);
    return $withheld ? "withheld $withheld\n" : '';
}

my $last_words = eval { answer() };
frame(defined $last_words ? ('done', $last_words) : ('failed', $@));
