//! The way from a node to shared storage or to the coordinator.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Condition {
    #[default]
    Sound,
    /// Each message takes up to this long.
    Slow(Duration),
    /// One message in four fails.
    Flaky,
    /// Every message fails at once.
    Refusing,
    /// Messages are lost, and their senders wait in vain.
    Dropping,
    /// Messages arrive when the link is healed, however long ago their senders gave up.
    Holding,
}

#[derive(Clone, Default)]
pub struct Link(Arc<watch::Sender<Condition>>);

impl Link {
    pub fn set(&self, condition: Condition) {
        self.0.send_replace(condition);
    }

    pub fn condition(&self) -> Condition {
        *self.0.borrow()
    }

    async fn carry(&self) -> io::Result<()> {
        let mut watched = self.0.subscribe();
        let condition =
            *watched.wait_for(|it| *it != Condition::Holding).await.expect("it has the sender");
        match condition {
            Condition::Slow(most) => sleep(most.mul_f64(fastrand::f64())).await,
            Condition::Flaky if fastrand::u8(..4) > 0 => {}
            Condition::Flaky | Condition::Refusing => {
                return Err(io::ErrorKind::ConnectionReset.into());
            }
            Condition::Dropping => std::future::pending().await,
            Condition::Sound | Condition::Holding => {}
        }
        Ok(())
    }
}

/// A node's own link to a service, and the link that all nodes share, which fails when the service
/// does.
#[derive(Clone)]
pub struct Route {
    pub links: [Link; 2],
    /// How long a caller waits for an answer.
    pub timeout: Duration,
}

impl Route {
    pub fn is_sound(&self) -> bool {
        self.links.iter().all(|link| link.condition() == Condition::Sound)
    }

    /// Takes a message one way.
    pub async fn carry(&self) -> io::Result<()> {
        // A few are slow even on a sound link, so that calls overtake each other.
        let most = if fastrand::u8(..100) == 0 { 60 } else { 3 };
        sleep(Duration::from_millis(fastrand::u64(..=most))).await;
        self.links[0].carry().await?;
        self.links[1].carry().await
    }

    /// Has the service carry out a request. Once it is sent, it may take effect although the call
    /// fails, the caller gives up or the caller's process dies.
    pub async fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let route = self.clone();
        let sent = tokio::spawn(async move {
            route.carry().await?;
            let answer = request();
            route.carry().await.and(answer)
        });
        timeout(self.timeout, sent).await??
    }
}
