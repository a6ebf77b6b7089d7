//! Copies several files at once, and reports the progress.

use parking_lot::Mutex;

use crate::model::Result;
use crate::runtime::threads;
use crate::storage::file::FileInfo;

/// This many files are copied at once. On S3, each has buffers of up to 36 MiB.
const COPIES_AT_ONCE: usize = 4;

/// A function that is called with the bytes that are done, and the bytes that there are in all.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// Calls `advance` with the size of each part as it is read.
pub fn counted(
    parts: impl Iterator<Item = Result<Vec<u8>>>,
    advance: &dyn Fn(u64),
) -> impl Iterator<Item = Result<Vec<u8>>> {
    parts.inspect(move |part| advance(part.as_ref().map_or(0, Vec::len) as u64))
}

/// Runs `work` on each file, a few at a time, until one fails. `work` gets the file's name in the
/// archive, the caller's context for it, its description, and a function to call with the bytes
/// that it has done.
pub fn for_each_file<T: Send>(
    files: Vec<(String, (T, &FileInfo))>,
    progress: Progress,
    work: impl Fn(&str, T, &FileInfo, &dyn Fn(u64)) -> Result<()> + Sync,
) -> Result<()> {
    let total = files.iter().map(|(_, (_, info))| info.bytes).sum();
    let (queue, done, failure) = (Mutex::new(files), Mutex::new(0), Mutex::new(None));
    let advance = |bytes| {
        let done = &mut *done.lock();
        *done += bytes;
        progress(*done, total);
    };
    let worker = || {
        while let Some((object, (context, info))) = { queue.lock().pop() } {
            if let Err(error) = work(&object, context, info, &advance) {
                queue.lock().clear();
                failure.lock().get_or_insert(error);
            }
        }
    };
    threads::run_on_threads(COPIES_AT_ONCE, &worker);
    failure.into_inner().map_or(Ok(()), Err)
}
