//! The thread that writes one part of a bulk load, and its index entries. It lives as long as its
//! handle, and then deletes the files unless the manifest has taken them.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{Either, select, try_join_all};
use tokio::sync::{mpsc, oneshot};

use crate::actors::coprocessor_host::Coprocessors;
use crate::actors::life::Life;
use crate::actors::node::{OnlineRegions, RunningTasks};
use crate::actors::{Reply, answer, awaiting, interrupted};
use crate::model::packed::Item;
use crate::model::spec::TableSpec;
use crate::model::{Error, KeyRange, Mutation, Put, Result};
use crate::runtime::memory::Charge;
use crate::runtime::threads;
use crate::storage::Engine;
use crate::storage::disk::DiskExt;
use crate::storage::write::bulk::{PartFiles, PartPlan, PartWriter};

/// Index entries are written in batches of this size, counting their cells and an overhead for each.
const ENTRY_BATCH_BYTES: usize = 1 << 20;
const ENTRY_OVERHEAD: usize = 128;

enum Command {
    Append(u64, bytes::Bytes, Reply<()>),
    Finish(u64, KeyRange, Reply<PartFiles>),
    Keep,
}

/// Starts the threads of a server's parts.
pub struct PartThreads {
    pub engine: Engine,
    pub regions: Arc<OnlineRegions>,
    pub tasks: Arc<RunningTasks>,
    pub coprocessors: Arc<Coprocessors>,
}

impl PartThreads {
    pub fn start(
        self: Arc<Self>,
        plan: PartPlan,
        memory: [Charge; 2],
        life: Arc<Life>,
    ) -> Result<PartThread> {
        let ((commands, mut inbox), (_stops_indexing, stopped)) =
            (mpsc::unbounded_channel(), oneshot::channel());
        let run = self.tasks.clone().track(move || {
            let (_life, _memory) = (life, memory);
            let names: Vec<_> = plan.names.iter().flatten().cloned().collect();
            let task = format!("Bulk loading '{}' into {}", plan.table.name, names.join(", "));
            let _running = self.tasks.begin(task);
            let entries = IndexEntries::new(&self.coprocessors, &plan.table, stopped);
            if !self.serve(&plan, &mut inbox, entries) {
                self.engine.disk.discard_all(&names);
            }
        });
        match threads::Thread::spawn("minke-load", run) {
            Ok(_) => Ok(PartThread { commands, _stops_indexing }),
            Err(error) => Err(Error::Busy(format!("no thread can be started: {error}"))),
        }
    }

    /// Carries out commands up to the first error, and says whether the files are to be kept.
    fn serve(
        &self,
        plan: &PartPlan,
        inbox: &mut mpsc::UnboundedReceiver<Command>,
        mut entries: IndexEntries<'_>,
    ) -> bool {
        let mut writer = Some(PartWriter::new(&self.engine, plan));
        let (mut chunks, mut last_row, mut files) = (0, Vec::new(), PartFiles::new());
        let misfit = || Error::Invalid("the steps of the load do not fit together".into());
        while let Some(command) = threads::block_on(inbox.recv()) {
            let has_succeeded = match command {
                Command::Append(chunk, rows, reply) => {
                    let appended = match writer.as_mut().filter(|_| chunk == chunks) {
                        Some(writer) => {
                            chunks += 1;
                            let appended = self.regions.get(plan.region).and_then(|region| {
                                writer.append(&rows, &region.view, &mut |row, it| {
                                    entries.add(row, it)
                                })
                            });
                            writer.last_row().clone_into(&mut last_row);
                            appended.and_then(|()| entries.write())
                        }
                        // The client has sent this chunk before.
                        None if chunk < chunks => Ok(()),
                        None => Err(misfit()),
                    };
                    send_result(reply, appended)
                }
                Command::Finish(sent, keys, reply) => {
                    let fits = sent == chunks && (last_row.is_empty() || keys.contains(&last_row));
                    let finished = match writer.take() {
                        _ if !fits => Err(misfit()),
                        Some(writer) => writer.finish().inspect(|it| files.clone_from(it)),
                        None => Ok(files.clone()),
                    };
                    send_result(reply, finished)
                }
                Command::Keep => return true,
            };
            if !has_succeeded {
                break;
            }
        }
        false
    }
}

/// The handle of one part's thread.
pub struct PartThread {
    commands: mpsc::UnboundedSender<Command>,
    /// Dropping this ends the thread's wait for an index. A region that closes waits for no index,
    /// which may be waiting for it.
    _stops_indexing: oneshot::Sender<()>,
}

impl PartThread {
    pub fn append(
        &self,
        chunk: u64,
        rows: bytes::Bytes,
    ) -> impl Future<Output = Result<()>> + use<> {
        let commands = self.commands.clone();
        awaiting(move |reply| drop(commands.send(Command::Append(chunk, rows, reply))))
    }

    /// Finishes the files, if the part has had this many chunks and no row outside these keys.
    pub fn finish(
        &self,
        chunks: u64,
        keys: KeyRange,
    ) -> impl Future<Output = Result<PartFiles>> + use<> {
        let commands = self.commands.clone();
        awaiting(move |reply| drop(commands.send(Command::Finish(chunks, keys, reply))))
    }

    /// Leaves the files to the manifest.
    pub fn keep_files(&self) {
        let _ = self.commands.send(Command::Keep);
    }
}

/// Replies, and says whether the result was a success.
fn send_result<T>(reply: Reply<T>, result: Result<T>) -> bool {
    let is_ok = result.is_ok();
    answer(reply, result);
    is_ok
}

/// The indexed cells that have no entries yet.
struct IndexEntries<'a> {
    coprocessors: &'a Coprocessors,
    table: &'a TableSpec,
    stopped: oneshot::Receiver<()>,
    puts: Vec<Mutation>,
    bytes: usize,
}

impl<'a> IndexEntries<'a> {
    fn new(
        coprocessors: &'a Coprocessors,
        table: &'a TableSpec,
        stopped: oneshot::Receiver<()>,
    ) -> Self {
        Self { coprocessors, table, stopped, puts: Vec::new(), bytes: 0 }
    }

    fn add(&mut self, row: &[u8], cell: Item<'_>) -> Result<()> {
        let put = Mutation::from(Put::new(row).cell(cell.family, cell.qualifier, cell.value));
        self.bytes += put.size() + ENTRY_OVERHEAD;
        self.puts.push(put);
        if self.bytes >= ENTRY_BATCH_BYTES { self.write() } else { Ok(()) }
    }

    /// Returns once the entries are durable.
    fn write(&mut self) -> Result<()> {
        if std::mem::take(&mut self.bytes) == 0 {
            return Ok(());
        }
        let (host, table, puts) = (self.coprocessors, self.table, std::mem::take(&mut self.puts));
        let indexers: Vec<_> = table.indexes.iter().map(|it| host.indexer(table, it)).collect();
        let writing = host.run(async move || {
            try_join_all(indexers.iter().map(|indexer| indexer.prepare(puts.iter()))).await
        });
        match threads::block_on(select(writing.boxed_local(), &mut self.stopped)) {
            Either::Left((Ok(_), _)) => Ok(()),
            Either::Left((Err(error @ (Error::Damaged { .. } | Error::Storage(_))), _)) => {
                Err(error)
            }
            Either::Left((Err(error), _)) => {
                Err(Error::Unavailable(format!("an index cannot be written: {error}")))
            }
            Either::Right(_) => Err(interrupted()),
        }
    }
}
