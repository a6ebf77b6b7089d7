//! What a shared root needs in order to hold an appended log: files that one writer appends to, and
//! that anybody else can take from it. HDFS has these.

use std::io;

use futures::future::BoxFuture;

/// Every append is a multiple of this size, which is what one of HDFS's checksums covers. No later
/// append then rewrites a checksum, so a power cut cannot tear what was synced before.
pub const CHUNK: usize = 512;
/// A file should take no further append once it has this size.
pub const MOST_FILE_BYTES: u64 = 128 << 20;

/// The calls that give a future need a thread that runs actors and has sockets. The others block.
pub trait Appendable: Send + Sync {
    /// Creates a file that durably begins with `head`. After an error it may exist, now or later.
    fn create_open(
        &self,
        name: &str,
        head: Vec<u8>,
    ) -> BoxFuture<'static, io::Result<Box<dyn AppendFile>>>;
    /// Starts to take a file from its writer, and says whether it is closed. Once it is, it has every
    /// append that has succeeded or ever will, and perhaps the start of later ones.
    fn recover_lease(&self, name: &str) -> io::Result<bool>;
    fn is_closed(&self, name: &str) -> io::Result<bool>;
    /// Reads the first `len` bytes of a file that may be open. Appends that have succeeded must reach
    /// that far.
    fn read_start(&self, name: &str, len: u64) -> io::Result<Vec<u8>>;
}

pub trait AppendFile: Send {
    /// Sends the bytes at once, after those of earlier calls. Success means that the file up to here
    /// outlives this process, and with `must_sync` that it outlives a power cut too. Once an append
    /// has failed, so do all later ones.
    fn append(&mut self, bytes: Vec<u8>, must_sync: bool) -> BoxFuture<'static, io::Result<()>>;
    fn health(&self) -> Health;
    /// Closes the file, so that nobody has to recover its lease. That may work after a failure too.
    fn close(self: Box<Self>) -> BoxFuture<'static, io::Result<()>>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Sound,
    /// The file has fewer replicas than it should, and a new one may get more.
    UnderReplicated,
    /// The next append would fail.
    Broken,
}
