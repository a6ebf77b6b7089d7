//! The thread that writes one part of a bulk load, and its index entries. It lives as long as its
//! handle, and then deletes the files unless the manifest has taken them.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{Either, select, try_join_all};
use tokio::sync::{mpsc, oneshot};

use crate::actors::life::Life;
use crate::actors::{Node, Reply, answer, awaiting, interrupted};
use crate::model::packed::Item;
use crate::model::{Error, KeyRange, Mutation, Put, Result};
use crate::runtime::memory::Charge;
use crate::runtime::threads;
use crate::storage::disk::DiskExt;
use crate::storage::write::bulk::{PartFiles, PartWriter, Plan};

/// Index entries that are written at once, by the bytes of their cells and this much for each.
const ENTRY_BATCH_BYTES: usize = 1 << 20;
const ENTRY_OVERHEAD: usize = 128;

enum Command {
    Append(u64, bytes::Bytes, Reply<()>),
    Finish(u64, KeyRange, Reply<PartFiles>),
    Keep,
}

pub struct Stager {
    commands: mpsc::UnboundedSender<Command>,
    /// A region that closes waits for no index, which may be waiting for it.
    _stops_indexing: oneshot::Sender<()>,
}

impl Stager {
    pub fn start(
        node: Arc<Node>,
        plan: Plan,
        memory: [Charge; 2],
        life: Arc<Life>,
    ) -> Result<Self> {
        let ((commands, mut inbox), (_stops_indexing, stopped)) =
            (mpsc::unbounded_channel(), oneshot::channel());
        let run = move || {
            let (_life, _memory) = (life, memory);
            let names: Vec<_> = plan.names.iter().flatten().cloned().collect();
            let task = format!("Bulk loading '{}' into {}", plan.table.name, names.join(", "));
            let _running = node.tasks.begin(task);
            let entries = Entries { node: &node, plan: &plan, stopped, puts: Vec::new(), bytes: 0 };
            if !serve(&mut inbox, entries) {
                node.engine.disk.discard_all(&names);
            }
        };
        match threads::Thread::spawn("minke-load", run) {
            Ok(_) => Ok(Self { commands, _stops_indexing }),
            Err(error) => Err(Error::Busy(format!("no thread can be started: {error}"))),
        }
    }

    pub fn append(
        &self,
        chunk: u64,
        rows: bytes::Bytes,
    ) -> impl Future<Output = Result<()>> + use<> {
        let commands = self.commands.clone();
        awaiting(move |reply| drop(commands.send(Command::Append(chunk, rows, reply))))
    }

    /// Checks that it has had this many chunks, and no row outside these keys.
    pub fn finish(
        &self,
        chunks: u64,
        keys: KeyRange,
    ) -> impl Future<Output = Result<PartFiles>> + use<> {
        let commands = self.commands.clone();
        awaiting(move |reply| drop(commands.send(Command::Finish(chunks, keys, reply))))
    }

    /// Leaves the files to the manifest.
    pub fn keep(&self) {
        let _ = self.commands.send(Command::Keep);
    }
}

/// Ends at the first error, and says whether the files are to be kept.
fn serve(inbox: &mut mpsc::UnboundedReceiver<Command>, mut entries: Entries<'_>) -> bool {
    let mut writer = Some(PartWriter::new(&entries.node.engine, entries.plan));
    let (mut chunks, mut last_row, mut files) = (0, Vec::new(), PartFiles::new());
    let misfit = || Error::Invalid("the steps of the load do not fit together".into());
    while let Some(command) = threads::block_on(inbox.recv()) {
        let is_sound = match command {
            Command::Append(chunk, rows, reply) => {
                let appended = match writer.as_mut().filter(|_| chunk == chunks) {
                    Some(writer) => {
                        chunks += 1;
                        let appended =
                            entries.node.regions.get(entries.plan.region).and_then(|region| {
                                writer.append(&rows, &region.view, &mut |row, it| {
                                    entries.add(row, it)
                                })
                            });
                        writer.last_row().clone_into(&mut last_row);
                        appended.and_then(|()| entries.write())
                    }
                    None if chunk < chunks => Ok(()),
                    None => Err(misfit()),
                };
                conclude(reply, appended)
            }
            Command::Finish(sent, keys, reply) => {
                let fits = sent == chunks && (last_row.is_empty() || keys.contains(&last_row));
                let finished = match writer.take() {
                    _ if !fits => Err(misfit()),
                    Some(writer) => writer.finish().inspect(|it| files.clone_from(it)),
                    None => Ok(files.clone()),
                };
                conclude(reply, finished)
            }
            Command::Keep => return true,
        };
        if !is_sound {
            break;
        }
    }
    false
}

fn conclude<T>(reply: Reply<T>, result: Result<T>) -> bool {
    let is_ok = result.is_ok();
    answer(reply, result);
    is_ok
}

/// The indexed cells that have no entries yet.
struct Entries<'a> {
    node: &'a Node,
    plan: &'a Plan,
    stopped: oneshot::Receiver<()>,
    puts: Vec<Mutation>,
    bytes: usize,
}

impl Entries<'_> {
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
        let (host, table, puts) =
            (&self.node.coprocessors, &self.plan.table, std::mem::take(&mut self.puts));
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
