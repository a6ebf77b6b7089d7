//! Commands that lock rows. The shell's own writes to such a row are made under its lock.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{Command, run};
use crate::limits::MAX_LEASE;
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;
use crate::{Error, Escaped};

/// How long a lock lasts by default. It is less than a client's operation timeout, so that a writer
/// can wait out a lock that was forgotten.
const DEFAULT_SECONDS: u64 = 30;

pub const COMMANDS: &[Command] = &[
    Command::new(
        "lock_row",
        "Makes other clients' writes to a row wait.\n\
         The lock lasts 30 seconds by default, and locking the row again renews it. Once\n\
         it has expired, this shell's writes to the row are refused until unlock_row.",
        run!(lock_row),
    )
    .takes("TABLE, ROW [, SECONDS]", 3)
    .examples(&["lock_row 'whales', 'minke'", "lock_row 'whales', 'minke', 300"]),
    Command::new("unlock_row", "Releases a row that this shell has locked.", run!(unlock_row))
        .takes("TABLE, ROW", 2)
        .examples(&["unlock_row 'whales', 'minke'"]),
];

async fn lock_row(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (table, row) = (session.table(&mut arguments)?, arguments.row()?);
    let seconds = arguments.optional("the number of seconds", |value, what| {
        value.integer_in(1..=MAX_LEASE.as_secs(), what)
    })?;
    let lease = Duration::from_secs(seconds.unwrap_or(DEFAULT_SECONDS));
    let key = (table.name().to_owned(), row);
    if let Some(lock) = session.locks.get(&key) {
        let renewed = lock.renew(lease).await;
        if matches!(renewed, Err(Error::LockLost(_))) {
            session.locks.remove(&key);
        }
        return Ok(renewed?);
    }
    let lock = table.lock_row(&key.1, lease).await?;
    session.locks.insert(key, lock);
    Ok(())
}

async fn unlock_row(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let key = (session.table(&mut arguments)?.name().to_owned(), arguments.row()?);
    let not_locked = || format!("this shell has not locked row '{}'", Escaped(&key.1));
    Ok(session.locks.remove(&key).with_context(not_locked)?.unlock().await?)
}
