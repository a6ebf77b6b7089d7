//! A relay to an S3 server, which notes each request and can spoil it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const SLOW_DOWN: &str = "HTTP/1.1 503 Slow Down\r\nconnection: close\r\ncontent-length: 36\r\n\r\n\
    <Error><Code>SlowDown</Code></Error>";

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    SlowDown,
    /// The request does not arrive, and its connection stays open.
    LoseRequest,
    /// The request takes effect, and its connection stays open and silent.
    LoseAnswer,
    Delay(Duration),
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `PUT /bucket/key HTTP/1.1`.
    pub line: String,
    pub at: Instant,
    /// How many earlier requests were still waiting in vain.
    pub stalled: usize,
}

struct Rule {
    text: String,
    fault: Fault,
    times: usize,
}

#[derive(Default)]
pub struct Relay {
    rule: Mutex<Option<Rule>>,
    requests: Mutex<Vec<Request>>,
    stalled: AtomicUsize,
}

impl Relay {
    /// Also gives its endpoint.
    pub fn start(endpoint: &str) -> (Arc<Self>, String) {
        let (relay, listener) = (Arc::<Self>::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let own = format!("http://{}", listener.local_addr().unwrap());
        let (serving, target) = (relay.clone(), endpoint.trim_start_matches("http://").to_owned());
        std::thread::spawn(move || {
            for caller in listener.incoming() {
                let (relay, target) = (serving.clone(), target.clone());
                std::thread::spawn(move || relay.serve(caller?, &target));
            }
        });
        (relay, own)
    }

    /// Spoils so many of the next requests that have `text` in their first line, and forgets the
    /// requests so far.
    pub fn spoil(&self, text: &str, fault: Fault, times: usize) {
        self.requests.lock().clear();
        *self.rule.lock() = Some(Rule { text: text.into(), fault, times });
    }

    /// The requests that had all of these texts in their first line.
    pub fn seen(&self, texts: &[&str]) -> Vec<Request> {
        let matches = |request: &&Request| texts.iter().all(|it| request.line.contains(it));
        self.requests.lock().iter().filter(matches).cloned().collect()
    }

    /// A client waits for each answer, so a request starts a chunk.
    fn note(&self, chunk: &[u8]) -> Option<Fault> {
        let starts = ["GET /", "HEAD /", "PUT /", "POST /", "DELETE /"];
        starts.iter().find(|it| chunk.starts_with(it.as_bytes()))?;
        let line = String::from_utf8_lossy(chunk).lines().next()?.to_owned();
        let stalled = self.stalled.load(SeqCst);
        self.requests.lock().push(Request { line: line.clone(), at: Instant::now(), stalled });
        let mut rule = self.rule.lock();
        let rule = rule.as_mut().filter(|it| it.times > 0 && line.contains(&it.text))?;
        rule.times -= 1;
        Some(rule.fault)
    }

    fn serve(&self, mut caller: TcpStream, target: &str) -> io::Result<()> {
        let (mut server, is_muted) = (TcpStream::connect(target)?, AtomicBool::new(false));
        caller.set_nodelay(true).and(server.set_nodelay(true))?;
        let (from_server, to_caller) = (server.try_clone()?, caller.try_clone()?);
        std::thread::scope(|scope| {
            scope.spawn(|| pass_answers(from_server, to_caller, &is_muted));
            let result = self.pass_requests(&mut caller, &mut server, &is_muted);
            self.stalled.fetch_sub(is_muted.load(SeqCst).into(), SeqCst);
            server.shutdown(Shutdown::Both).and(result)
        })
    }

    fn pass_requests(
        &self,
        caller: &mut TcpStream,
        server: &mut TcpStream,
        is_muted: &AtomicBool,
    ) -> io::Result<()> {
        let (mut buffer, mut is_passing) = (vec![0; 64 << 10], true);
        while let length @ 1.. = caller.read(&mut buffer)? {
            match self.note(&buffer[..length]) {
                None => {}
                Some(Fault::Delay(time)) => std::thread::sleep(time),
                Some(Fault::SlowDown) => {
                    is_passing = false;
                    caller.write_all(SLOW_DOWN.as_bytes())?;
                }
                Some(fault @ (Fault::LoseRequest | Fault::LoseAnswer)) => {
                    is_passing = matches!(fault, Fault::LoseAnswer);
                    is_muted.store(true, SeqCst);
                    self.stalled.fetch_add(1, SeqCst);
                }
            }
            if is_passing {
                server.write_all(&buffer[..length])?;
            }
        }
        Ok(())
    }
}

fn pass_answers(
    mut server: TcpStream,
    mut caller: TcpStream,
    is_muted: &AtomicBool,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    // MinIO resets some connections. The caller's must then end too, or it would wait in vain.
    while let Ok(length @ 1..) = server.read(&mut buffer) {
        if is_muted.load(SeqCst) {
            return Ok(());
        }
        caller.write_all(&buffer[..length])?;
    }
    caller.shutdown(Shutdown::Write)
}

#[test]
fn a_caller_learns_that_the_server_has_reset_the_connection() -> io::Result<()> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let (_relay, endpoint) = Relay::start(&server.local_addr()?.to_string());
    let mut caller = TcpStream::connect(endpoint.trim_start_matches("http://"))?;
    caller.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
    // Closing a socket with unread bytes resets it.
    server.accept()?.0.peek(&mut [0])?;
    caller.set_read_timeout(Some(Duration::from_secs(20)))?;
    assert_eq!(caller.read(&mut [0])?, 0);
    Ok(())
}
