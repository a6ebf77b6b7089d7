//! Lets connections answer the calls that they have begun before the server exits.
//!
//! Each open connection holds a [`DrainGuard`]. Once draining starts, it begins no further call,
//! sends the replies to the others, and drops its guard. The server waits for all guards to go.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;

use crate::model::{Error, Result};
use crate::runtime::time::timeout;

/// How long a client is given to close its end, once it has been sent everything.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Phase {
    #[default]
    Serving,
    Draining,
    /// The regions are closed, so a call that waits for one can no longer succeed.
    Closed,
}

#[derive(Clone, Default)]
pub struct Drain(watch::Sender<Phase>);

/// Holds the server's exit back, for a bounded time, for as long as it exists.
pub struct DrainGuard(watch::Receiver<Phase>);

impl Drain {
    pub fn guard(&self) -> DrainGuard {
        DrainGuard(self.0.subscribe())
    }

    /// Stops connections from beginning calls, and waits for them to answer the others.
    pub async fn start(&self, patience: Duration) {
        self.enter(Phase::Draining, patience).await;
    }

    /// Fails the calls that still wait for a region, and waits for the last replies to be sent.
    pub async fn finish(&self, patience: Duration) {
        self.enter(Phase::Closed, patience).await;
        let connections = self.0.receiver_count();
        if connections > 0 {
            tracing::warn!(connections, "closing connections whose replies could not be sent");
        }
    }

    async fn enter(&self, phase: Phase, patience: Duration) {
        self.0.send_replace(phase);
        let _ = timeout(patience, self.0.closed()).await;
    }
}

impl DrainGuard {
    pub fn is_draining(&self) -> bool {
        *self.0.borrow() >= Phase::Draining
    }

    /// Ends when the connection must begin no further call.
    pub async fn draining(&mut self) {
        let _ = self.0.wait_for(|phase| *phase >= Phase::Draining).await;
    }

    /// Runs a call that retries by itself, and would otherwise wait for regions that never open
    /// again.
    pub async fn unless_closed<T>(&mut self, call: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            answer = call => Ok(answer),
            _ = self.0.wait_for(|phase| *phase == Phase::Closed) => {
                Err(Error::OutcomeUnknown("the server has shut down".into()))
            }
        }
    }
}

/// Closes a connection after its last reply. Closing with bytes unread would reset it, and take
/// the reply with it, so what the client still sends is read and discarded.
pub async fn linger(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let closing = async {
        writer.shutdown().await?;
        tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
    };
    timeout(LINGER, closing).await?.map(drop)
}
