//! The files of an appended log, as one node reaches them. They behave as in HDFS.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::FutureExt;
use futures::future::BoxFuture;
use minke::storage::disk::append::{AppendFile, Appendable, Health};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::link::Route;
use crate::shared_storage::SharedStorage;
use crate::site::SESSION_TIMEOUT;
use crate::trace;

impl Appendable for SharedStorage {
    fn create_open(
        &self,
        name: &str,
        head: Vec<u8>,
    ) -> BoxFuture<'static, io::Result<Box<dyn AppendFile>>> {
        let (Self { node, objects, route }, name) = (self.clone(), name.to_owned());
        async move {
            let subject = format!("{node} {name}");
            let create = move || {
                trace::note(format_args!("{node} opens {name} for appends"), &[]);
                at_once(objects.create_open(&name, head))
            };
            let file = route.call(create).await?;
            let (requests, receiver) = mpsc::unbounded_channel();
            tokio::spawn(serve(subject, file, receiver, route.clone()));
            Ok(Box::new(Connection { requests, route, is_broken: Arc::default() }) as _)
        }
        .boxed()
    }

    /// The file closes a while later, and takes appends until then.
    fn recover_lease(&self, name: &str) -> io::Result<bool> {
        self.call("recovers", name, |objects, name| {
            let (later, own) = (objects.clone(), name.to_owned());
            tokio::spawn(async move {
                sleep(SESSION_TIMEOUT.mul_f64(0.5 * fastrand::f64())).await;
                drop(later.recover_lease(&own));
            });
            objects.is_closed(name)
        })
    }

    fn is_closed(&self, name: &str) -> io::Result<bool> {
        self.call("asks after", name, |objects, name| objects.is_closed(name))
    }

    fn read_start(&self, name: &str, len: u64) -> io::Result<Vec<u8>> {
        self.call("reads the start of", name, move |objects, name| objects.read_start(name, len))
    }
}

fn at_once<T>(call: BoxFuture<'static, T>) -> T {
    call.now_or_never().expect("files in memory never wait")
}

enum Request {
    Append { bytes: Vec<u8>, must_sync: bool },
    Close,
}

type Asked = (Request, oneshot::Sender<io::Result<()>>);

/// Plays the data nodes. Requests arrive in order, even after their sender has given up or died, and
/// none arrives after one that is lost.
async fn serve(
    subject: String,
    mut file: Box<dyn AppendFile>,
    mut requests: mpsc::UnboundedReceiver<Asked>,
    route: Route,
) {
    while let Some((request, answer)) = requests.recv().await
        && route.carry().await.is_ok()
    {
        let Request::Append { bytes, must_sync } = request else {
            trace::note(format_args!("{subject} is closed"), &[]);
            return drop(answer.send(at_once(file.close())));
        };
        trace::note(format_args!("{subject} grows"), &bytes);
        drop(answer.send(at_once(file.append(bytes, must_sync))));
    }
}

struct Connection {
    requests: mpsc::UnboundedSender<Asked>,
    route: Route,
    is_broken: Arc<AtomicBool>,
}

impl Connection {
    fn ask(&self, request: Request) -> BoxFuture<'static, io::Result<()>> {
        let (sender, answer) = oneshot::channel();
        drop(self.requests.send((request, sender)));
        let (route, is_broken) = (self.route.clone(), self.is_broken.clone());
        let answered = async move {
            let answer = answer.await.map_err(|_| io::ErrorKind::ConnectionReset)?;
            route.carry().await.and(answer)
        };
        let in_time = timeout(SESSION_TIMEOUT / 2, answered);
        async move {
            let answer = in_time.await.unwrap_or_else(|late| Err(late.into()));
            match is_broken.fetch_or(answer.is_err(), Relaxed) {
                true => Err(io::Error::other("an earlier append has failed")),
                false => answer,
            }
        }
        .boxed()
    }
}

impl AppendFile for Connection {
    fn append(&mut self, bytes: Vec<u8>, must_sync: bool) -> BoxFuture<'static, io::Result<()>> {
        self.ask(Request::Append { bytes, must_sync })
    }

    fn health(&self) -> Health {
        if self.is_broken.load(Relaxed) { Health::Broken } else { Health::Sound }
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, io::Result<()>> {
        self.ask(Request::Close)
    }
}
