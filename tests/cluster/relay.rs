//! A TCP relay on loopback that stands for a network: it can be slow, or broken in three ways.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_IN_FLIGHT: usize = 256;
/// A server may drop a request whose sender it sees gone, and a held one is meant to take effect.
const LINGER: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Pass,
    /// Closes every connection, old or new.
    Refuse,
    /// Delivers nothing. The connections that it has met are closed when the mode ends.
    BlackHole,
    /// Delivers everything when the mode ends, even if the sender has given up by then.
    Hold,
}

#[derive(Clone, Default)]
pub struct Relay {
    mode: watch::Sender<Mode>,
    http_writes: Arc<AtomicU64>,
    http_range_reads: Arc<AtomicU64>,
}

impl Relay {
    /// Also gives its address. `delay` is added to all that the target sends, and does not limit
    /// the rate.
    pub async fn start(target: String, delay: Duration) -> std::io::Result<(String, Self)> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?.to_string();
        let relay = Self::default();
        let accepting = relay.clone();
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((caller, _)) => {
                        tokio::spawn(accepting.clone().serve(caller, target.clone(), delay));
                    }
                    Err(error) => {
                        eprintln!("the relay to {target} cannot accept: {error}");
                        sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        });
        Ok((address, relay))
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    pub fn http_writes(&self) -> u64 {
        self.http_writes.load(Ordering::Relaxed)
    }

    pub fn http_range_reads(&self) -> u64 {
        self.http_range_reads.load(Ordering::Relaxed)
    }

    async fn until(&self, holds: impl Fn(Mode) -> bool) -> Mode {
        *self.mode.subscribe().wait_for(|&mode| holds(mode)).await.expect("this holds the sender")
    }

    async fn serve(self, caller: TcpStream, target: String, delay: Duration) {
        let cut = async {
            let mode = self.until(|it| matches!(it, Mode::Refuse | Mode::BlackHole)).await;
            if mode == Mode::BlackHole {
                self.until(|it| it != Mode::BlackHole).await;
            }
        };
        let carry = async {
            self.until(|it| it == Mode::Pass).await;
            let target = TcpStream::connect(target).await?;
            caller.set_nodelay(true)?;
            target.set_nodelay(true)?;
            let (from_caller, to_caller) = caller.into_split();
            let (from_target, to_target) = target.into_split();
            tokio::join!(
                self.pump(from_caller, to_target, Duration::ZERO),
                self.pump(from_target, to_caller, delay)
            );
            std::io::Result::Ok(())
        };
        tokio::select! {
            biased;
            () = cut => {}
            _ = carry => {}
        }
    }

    async fn pump(&self, mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
        let (queue, mut queued) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                if queue.send((Instant::now() + delay, buffer[..length].to_vec())).await.is_err() {
                    break;
                }
            }
        };
        let write = async move {
            let mut was_late = false;
            while let Some((due, chunk)) = queued.recv().await {
                if !delay.is_zero() {
                    sleep_until(due).await;
                }
                self.until(|it| it == Mode::Pass).await;
                was_late = due.elapsed() > LINGER;
                // An HTTP client waits for each answer, so a request starts a chunk.
                if ["PUT /", "POST /", "DELETE /"].iter().any(|it| chunk.starts_with(it.as_bytes()))
                {
                    self.http_writes.fetch_add(1, Ordering::Relaxed);
                } else if chunk.starts_with(b"GET /")
                    && String::from_utf8_lossy(&chunk).contains("\nrange: ")
                {
                    self.http_range_reads.fetch_add(1, Ordering::Relaxed);
                }
                if to.write_all(&chunk).await.is_err() {
                    return;
                }
            }
            self.until(|it| it == Mode::Pass).await;
            if was_late {
                sleep(LINGER).await;
            }
        };
        tokio::join!(read, write);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    /// A relay, and both ends of a connection through it.
    async fn connected(delay: Duration) -> (Relay, TcpStream, TcpStream) {
        let target = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target_address = target.local_addr().unwrap().to_string();
        let (address, relay) = Relay::start(target_address, delay).await.unwrap();
        let caller = TcpStream::connect(address).await.unwrap();
        (relay, caller, target.accept().await.unwrap().0)
    }

    async fn is_silent(end: &mut TcpStream) -> bool {
        timeout(Duration::from_millis(100), end.read_u8()).await.is_err()
    }

    #[tokio::test]
    async fn held_bytes_arrive_after_their_sender_has_gone() {
        let (relay, mut caller, mut target) = connected(Duration::ZERO).await;
        relay.set(Mode::Hold);
        caller.write_u8(7).await.unwrap();
        drop(caller);
        assert!(is_silent(&mut target).await);
        relay.set(Mode::Pass);
        assert_eq!(target.read_u8().await.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_black_hole_is_silent_and_loses_what_was_sent() {
        let (relay, mut caller, mut target) = connected(Duration::ZERO).await;
        relay.set(Mode::BlackHole);
        caller.write_u8(7).await.unwrap();
        assert!(is_silent(&mut target).await && is_silent(&mut caller).await);
        relay.set(Mode::Pass);
        assert!(target.read_u8().await.is_err());
    }

    #[tokio::test]
    async fn answers_are_delayed_and_a_refusal_closes_the_connection() {
        let delay = Duration::from_millis(50);
        let (relay, mut caller, mut target) = connected(delay).await;
        let sent = Instant::now();
        target.write_u8(7).await.unwrap();
        assert_eq!(caller.read_u8().await.unwrap(), 7);
        assert!(sent.elapsed() >= delay);
        relay.set(Mode::Refuse);
        assert!(caller.read_u8().await.is_err());
    }
}
