"""The words that a recording keeps: those of Proxmox's paths, fields, errors and task logs, and of our verdicts.

A word that is missing here costs a reader some guessing. One that people also use as a name should stay out.
"""

WORDS = frozenset(
    """
    a aborted aborting about accept access accessnetwork account acl acquire activate activating active actively actual
    adding additional addr address administrator aes affinity after again agent algorithm aliases alive all alloc
    allocate allocated allocatespace allocatetemplate allocateuser allow allowed alone alpine already also amd an and
    another answer answered answers any anyevent api apidoc apiserver append application approximate apr apt arbitrary
    arch architecture archive arcsize are args armed array as assigned at attached attachment attribute audit aug
    authenticamd authentication authorization auto autostart avail available average avx awaiting b backed background
    backing backup backups bad balloon ballooninfo bandwidth base batchmode be bear bearer been before bin binary bios
    bitmap bits block blocked blocks blockstat body bond boolean boot braces bridge broken btrfs builds busy but bwlimit
    by byte bytes c ca cache cachesize calculating calendar can cancelling cannot cap capabilities cause caused cdrom
    centos ceph cephfs cert certificates cf cfg cfs cgroup cgroups change changed character charset check checking
    checksum children chrony chunked ci cicustom cidr cifs cipassword ciuser cksum clean cleanup clear clone cloned
    clones close cloud cloudinit cluster clustername code come comma command comment comments compat completed
    completing compress compression conf config configuration configurations configured conflicting connect connected
    connecting connection connections connectivity conntrack console container containers content contiguous converge
    cookie copied copy copying cores corosync could count counts cpu cpuinfo cpus create created creating creation
    critical crm cron csrf csrfpreventiontoken ct ctime ctrl current d daemon data datastore day days dbus dead debian
    dec decompressed dedup default defaults define defined deflate degraded delay delete deleted deletes denied desc
    description destroy detected dev device devices devname devpath dhcp died digest dir directory dirtied dirty disable
    disabled discard disk diskless diskread disks diskwrite disposition dns docs does doesn done download downloading
    downtime drive drivename dropped drops due dump dumpdir duplicate duration dwnl dynamic e earlier efi efidisk
    elsewhere email empty enable enabled encoded encoding encrypted end ended ends endtime eno entries entrypoint
    enumeration env epyc error errors etc eth events every exactly exceeded exclude exec execute exist exists exit
    exited exitstatus expect expected expire expired export exportname ext extended external extjs extract extractconfig
    extracting f fail failback failed failure false families family faulted faults fd feature features feb fedora fence
    fencing fetch fifo file filename fileread files filesystem filesystemmgmt filewrite final find fingerprint finished
    firewall first firstname fixed flag flags fleecing flush fmt for forbidden force form format formatter formatting
    found fpu fraction frag free freemem freeze fri from fs fsfreeze fstrim full gateway gave gb generate generated
    generating generation genericcloud get gib given gives globalknownhostsfile glusterfs gone got gpt group groups
    grown guest guestagent guestname gw gz gzip ha had hamigrate handler hang has hasfeature hash hashes hastart hastate
    hastop have hdd head headers health highest holds hookscript host hostkeyalias hostname hostpci hosts hotplug hour
    http https hung hvm hwaddr hwtype hz id ide identity idle if iface image images img imgdel implemented import
    imported in inactive include included including incoming index inet info information init inodes installed installer
    insufficient integer interface internal interrupt interrupted into invalid ionice iops iothread iowait ip ipconfig
    ipset ipv is iscsi isn iso issuer issuing it its jan job jobnum jobs journald js json jul jun kb keep kernel key
    keyboard kib known ksm ksmtuned kversion kvm l lacks last lastname later lazy leaves left length level lib library
    like limit limited line lines link linked linknumber linux list listing listings literal live lo loadavg local
    localhost localnetwork localtime location lock locked lockwait log logger long look lookup lrm lvcreate lvm lvmthin
    lvs lxc lxcfs mac machine made mailnotification maintenance major malformed managed manager manual map mapped
    mapping mar mark marking master masterkey match matched max maxcpu maxdisk maximum maxmem maxswap may mb mbps media
    mem memavailable members memhost memory memtotal memused merged merging message meta metadata method mhz mib might
    migrate migrated migration minimum minor minutes mirror mirroring mismatch missing mkfs mnt mode model modified
    modify mon monhost monitor mount mounted mountpoint move moved mp ms mtu mtunnel must n name named nbd need neither
    nesting net netdev netin netinst netmask netout network never new newid next nextid nfs nic nics no node nodeid
    nodes non none not notafter notbefore note notes notfound nothing notification nov now ns null number numbers nvme o
    object oct of off offline offset ok old older oldversion on onboot one online only open opening operations option
    optional options or order origin osdid ostemplate ostype other out over overrule overruled ovs own package page pam
    parameter parameters parent parse pass passed passive password patch path paths pattern paused pbs pc pct peer pem
    pending per percent performance perl permanently permission permissions permitted phase phrase physical pid pigz
    ping pipe plain planned plugintype pm pmx pmxcfs point pool poolid pools port ports post postfix powerdown powered
    powermgmt pre preallocation preempt prefix preset pressurecpufull pressurecpusome pressureiofull pressureiosome
    pressurememoryfull pressurememorysome priority problem process processor progress propagate proper properties
    property protected protection proxmox proxy prune prunebackups pruned pstart public publish purge purging put pve
    pveapitoken pveauditor pveauthcookie pvedaemon pvedatastoreuser pvefw pveproxy pvescheduler pvesr pvestatd
    pveversion pvevmadmin pvevmuser pvs q qcow qdevice qemu qga qm qmclone qmconfig qmcreate qmdelsnapshot qmdestroy
    qmdump qmeventd qmigrate qmmove qmp qmpause qmpstatus qmreboot qmreset qmrestore qmresume qmrollback qmshutdown
    qmsnapshot qmstart qmstop qmsuspend qmtemplate query queued quiet quit quitting quorate quorum quota r ram raw rbd
    rd reached read ready real realm reason reboot received recording records recovering reduction refcount refcounts
    reference referenced refused refuses reg regex regular related release relocate remote remove removed removes
    removing renamed replicate replication repoid request requesting rescan reserved reset resize resized resizing
    resolution resource resources response restart restarts restore restored restoring results resume resumed resuming
    retention right ring roleid rollback root rootdir rootfs roottotal rootused round route routing row rows rpm rrd
    rrdcached rrddata rsa rsync rule rules run runner running runs s same samples san sat sata saved savevm saving says
    sbin schedule schema scsi scsihw sdn sec seconds section secureboot see selftest sendkey sent sep separated serial
    server serverid service services set sha shape share shared shown shows shrinking shutdown sid signal since single
    size sizes skip skiplock skipping smaller smart smbios smp snapname snapshot snapshots snapshotting snaptime
    snippets sock socket sockets solaris source space sparse special specified speed speedup spiceproxy ssd sse ssh sshd
    sshkeys ssl ssse standard standby start started starting starttime state static statistics stats status stays
    stdexcludes still stop stopped stopping stopwait storage stored stores stp streaming strict string structure subdir
    subject subscription subtype subvol success successful successfully such summary sun superblock support supported
    suspend suspended suspending svm swap swapped swaptotal swapused switched switching sync synced sys syslog sysname
    systemd t tag tags takes tar target targetstorage task tasks template termproxy text tfa than that thaw the there
    thinpool this those three thu ticket time timed timeframe timeout times timestamp timesyncd timezone title tls tmp
    to todisk together token tokenid too tool total totem tpmstate transfer transferred true try trying tue tunnel two
    type typefilter tzst ubuntu ugid uid unable unauthorized unavailable undefined unexpected unforeseen unique unit
    unix unknown unlink unlocked unmanaged unmap unmounted unprivileged unreachable unreferenced unrestricted
    unsupported until unused up update updated upgrade upid upload uptime uri url urlencoded us use used user userid
    userknownhostsfile username users using usr utc utf uuid v valid validation value values var vcpus vendor ver
    verdict verification verified verify version veth vga vgname vgs via viewer virtio virtual virtualisation vlan vm
    vma vmbr vmgenid vmid vms vmstate vmstatestorage vncproxy volid volume volumes votes vz vzclone vzcreate vzdestroy
    vzdump vzdumptmp vzmigrate vzrestore vzrollback vzsnapshot vztmpl wait warn warning warnings was watchdog wearout
    websocket wed week were whether which while win with without worker workers wr write written wrong wvista wwn wxp x
    xfs xml yes you zero zeros zfs zfspool zfsutils zlib zone zones zst zstd
    """.split()
)
