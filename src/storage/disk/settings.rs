//! The ways in which storage roots differ. Code asks for the one property that it depends on, and
//! never for the kind of root.

/// How a root behaves, and how hard a server may drive it.
#[derive(Debug)]
pub struct RootSettings {
    /// How a write-ahead log is kept on this root.
    pub log: LogKind,
    /// Whether other servers write here too. If so, a writer claims a region or the catalog before
    /// it changes them, and checks after each commit that nobody has fenced it off.
    pub has_other_writers: bool,
    /// Whether a file that is open can be read after it is deleted. If not, its deletion waits for
    /// its last reader.
    pub reads_deleted_files: bool,
    /// Whether a failure is expected to pass, so that clients should retry.
    pub failures_pass: bool,
    /// Whether files may be read through a local copy, whose damage a second read can cure.
    pub may_be_cached: bool,
    /// Whether space is [set aside](super::reserve) for getting out of a full disk.
    pub keeps_reserve: bool,
    /// The calls that one job makes at a time, to hide their latency.
    pub calls_at_once: usize,
    /// The blocks that a server [fetches](super::ReadAt::fetch) at a time for reads that must not
    /// block. With none, such reads move to a thread instead.
    pub fetches_at_once: usize,
    /// The manifests that a server commits at a time.
    pub commits_at_once: usize,
    /// The full groups of writes that one region may have on their way to the log.
    pub full_groups_at_once: usize,
    /// The threads for small flushes.
    pub small_flushers: usize,
    /// The most that a flush or compaction holds of its output until the root has taken it.
    pub upload_bytes: usize,
    /// The memory that a bulk load takes for each file that it is writing.
    pub bulk_file_bytes: usize,
}

/// The back ends of the write-ahead log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogKind {
    /// Preallocated files, which are overwritten and synced.
    Files,
    /// A numbered object for each group commit.
    Objects,
}

impl RootSettings {
    /// A directory that one standalone server has to itself.
    pub const LOCAL: Self = Self {
        log: LogKind::Files,
        has_other_writers: false,
        reads_deleted_files: true,
        failures_pass: false,
        may_be_cached: false,
        keeps_reserve: true,
        calls_at_once: 1,
        fetches_at_once: 0,
        commits_at_once: 4,
        full_groups_at_once: 4,
        small_flushers: 1,
        upload_bytes: 1 << 20,
        bulk_file_bytes: 4 << 20,
    };

    /// The root of a cluster: S3, HDFS or a shared directory.
    pub const SHARED: Self = Self {
        log: LogKind::Objects,
        has_other_writers: true,
        reads_deleted_files: false,
        failures_pass: true,
        may_be_cached: true,
        keeps_reserve: false,
        calls_at_once: 32,
        fetches_at_once: 320,
        commits_at_once: 64,
        full_groups_at_once: 16,
        small_flushers: 8,
        upload_bytes: 32 << 20,
        bulk_file_bytes: 32 << 20,
    };
}
