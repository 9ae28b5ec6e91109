# shuffle.pl SEED STEPS: does a seeded random sequence of file operations in the current folder, which must be empty,
# and prints each outcome and then the whole tree. It is Perl because the core image has that, with the same rand().
use strict;
use warnings;
no warnings "io";
use Fcntl;

my ($seed, $steps) = @ARGV;
srand $seed;
umask 022;
my @open = (undef) x 6;

sub pick { $_[rand @_] }
sub path { join "/", (map { pick qw(d e) } 1 .. pick 0, 0, 1, 1, 2), pick qw(a b c d e), "x y", "\xff" }
sub folder { join "/", map { pick qw(d e) } 0 .. pick 0, 0, 1 }
sub outcome { $_[0] ? "ok" : "errno " . ($! + 0) }
sub digest { length($_[0]) . " bytes, sum " . unpack "%32N*", $_[0] . "\0\0\0" }
sub attributes { !@_ ? outcome(0) : ($_[2] & 0170000) == 0040000 ? "folder $_[2]" : "@_[2, 3, 7]" }
sub names { opendir my $folder, $_[0] or return; sort grep !/^\.\.?$/, readdir $folder }
sub content { open my $file, "<", $_[0] or return outcome 0; local $/; my $all = <$file>; digest $all // "" }
sub rename2 { my ($from, $to, $flags) = @_; outcome syscall(316, -100, $from, -100, $to, $flags) == 0 }

# Each gets two paths, a slot for an open file and a number.
my %on_names = (
    open => sub {
        my $flags = pick(O_RDONLY, O_WRONLY, O_RDWR, O_RDWR) | pick(0, O_CREAT, O_CREAT, O_CREAT | O_EXCL);
        $flags |= pick(0, 0, O_TRUNC, O_APPEND) if $flags & (O_WRONLY | O_RDWR);
        my $opened = sysopen my $file, $_[0], $flags, pick 0644, 0755;
        $open[$_[2]] = $file if $opened && -f $file;
        outcome $opened;
    },
    save => sub { open my $file, ">", $_[0] or return outcome 0; print $file "s" x $_[3]; outcome close $file },
    cat => sub { content $_[0] },
    stat => sub { attributes stat $_[0] },
    lstat => sub { attributes lstat $_[0] },
    list => sub { join ",", names folder },
    mkdir => sub { outcome mkdir folder },
    rmdir => sub { outcome rmdir folder },
    unlink => sub { outcome syscall(87, $_[0]) == 0 },
    rename => sub { rename2 $_[0], $_[1], 0 },
    rename_folder => sub { rename2 folder, pick(folder, $_[1]), 0 },
    rename_carefully => sub { rename2 $_[0], $_[1], 1 },
    exchange => sub { rename2 $_[0], $_[1], 2 },
    link => sub { outcome link $_[0], $_[1] },
    symlink => sub { outcome symlink pick(qw(a b c)), "$_[0]" =~ s/[de]$/c/r },
    readlink => sub { readlink($_[0]) // outcome 0 },
    chmod => sub { outcome chmod pick(0700, 0750, 0755), $_[0] },
    truncate => sub { outcome truncate $_[0], $_[3] },
    utime => sub { utime($_[3], $_[3], $_[0]) ? (stat $_[0])[9] : outcome 0 },
    same => sub { my @numbers = map { (lstat)[1] // 0 } @_[0, 1]; $numbers[0] == $numbers[1] ? "same" : "different" },
);
# Each gets an open file and two numbers.
my %on_files = (
    read => sub { sysseek $_[0], $_[1], 0; defined sysread($_[0], my $data, $_[2]) or return outcome 0; digest $data },
    write => sub { sysseek $_[0], $_[1], 0; syswrite($_[0], chr(65 + $_[1] % 26) x (1 + $_[2])) // outcome 0 },
    fstat => sub { attributes stat $_[0] },
    ftruncate => sub { outcome truncate $_[0], $_[1] },
    fchmod => sub { outcome chmod pick(0600, 0664), $_[0] },
    fallocate => sub { outcome syscall(285, fileno $_[0], 0, $_[1], 1 + $_[2]) == 0 },
    close => sub { my $closed = close $_[0]; undef $_[0]; outcome $closed },
);
my @kinds = (sort(keys %on_names), sort(keys %on_files), qw(open open save mkdir unlink unlink write read));

for my $step (1 .. $steps) {
    my ($kind, $slot, @numbers) = (pick(@kinds), int rand @open, map { int rand pick 10, 5000, 5000, 300000 } 1, 2);
    my @paths = (path, path);
    if ($on_names{$kind}) {
        print "$step $kind @paths: ", $on_names{$kind}->(@paths, $slot, $numbers[0]), "\n";
    } elsif ($open[$slot]) {
        print "$step $kind $slot @numbers: ", $on_files{$kind}->($open[$slot], @numbers), "\n";
    }
}

my @left = names ".";
while (defined(my $path = shift @left)) {
    print "$path: ", attributes(lstat $path), " ", -l _ ? readlink $path : -f _ ? content $path : "", "\n";
    push @left, map "$path/$_", names $path if !-l $path && -d _;
}
