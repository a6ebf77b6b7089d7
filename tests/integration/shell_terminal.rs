//! `minke shell` on a pseudo-terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Child;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use tempfile::{TempDir, tempdir};

use crate::shell::{feed, shell};

const PROMPT: &str = "minke> ";

struct Terminal {
    shell: Child,
    keyboard: File,
    /// Unbuffered, so that the shell cannot print far ahead of what the test has read.
    screen: Receiver<String>,
    unread: String,
}

impl Terminal {
    fn open(dir: &TempDir) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(ptsname(&master, []).unwrap(), flags, Mode::empty()).unwrap();
        let stream = || slave.try_clone().unwrap();
        let mut command = shell(dir);
        command.env("TERM", "xterm").env("HOME", dir.path()).env_remove("MINKE_HISTORY");
        let shell = command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();

        let keyboard = File::from(master);
        let mut display = keyboard.try_clone().unwrap();
        let (sender, screen) = sync_channel(0);
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = display.read(&mut bytes)
                && sender.send(String::from_utf8_lossy(&bytes[..count]).into_owned()).is_ok()
            {
            }
        });
        Self { shell, keyboard, screen, unread: String::new() }
    }

    /// Reads past `text`, and gives what came before it.
    fn expect(&mut self, text: &str) -> String {
        loop {
            if let Some(start) = self.unread.find(text) {
                let rest = self.unread.split_off(start + text.len());
                return std::mem::replace(&mut self.unread, rest);
            }
            match self.screen.recv_timeout(Duration::from_secs(30)) {
                Ok(more) => self.unread += &more,
                Err(_) => panic!("no {text:?} in {:?}", self.unread),
            }
        }
    }

    fn answer(&mut self, prompt: &str, keys: &str, expected: &str) {
        self.expect(prompt);
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self.expect(expected);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill().and_then(|()| self.shell.wait());
    }
}

#[test]
fn a_session_outlives_errors_and_keeps_a_private_history() {
    let dir = tempdir().unwrap();
    let mut terminal = Terminal::open(&dir);
    terminal.answer(PROMPT, "scan 'orcas'\r", "ERROR: table 'orcas' does not exist");
    // The second line is typed before its prompt shows.
    terminal.answer(PROMPT, "create 'orcas',\r'f'\r", "...> ");
    terminal.expect("Created table orcas");
    terminal.answer(PROMPT, "drop 'abandoned\x03", "\n");
    terminal.answer(PROMPT, "exis\t'or\t\r", "Table orcas does exist");
    terminal.answer(PROMPT, "\x04", "\n");
    assert!(terminal.shell.wait().unwrap().success());

    let history = fs::metadata(dir.path().join(".minke_history")).unwrap();
    assert_eq!(history.permissions().mode() & 0o777, 0o600);
    Terminal::open(&dir).answer(PROMPT, "\x1B[A\r", "Table orcas does exist");
}

#[test]
fn an_interrupt_stops_the_scan_and_not_the_shell() {
    let dir = tempdir().unwrap();
    let value = "v".repeat(1000);
    let puts = (0..2000).map(|row| format!("put 't', {row}, 'f', '{value}'\n"));
    let script = format!("create 't', 'f', DURABILITY => SYNC_WAL\n{}", puts.collect::<String>());
    assert!(feed(&mut shell(&dir), script).status.success());

    let mut terminal = Terminal::open(&dir);
    for _ in 0..2 {
        terminal.answer(PROMPT, "scan 't'\r", "COLUMN+CELL");
        kill_process(Pid::from_child(&terminal.shell), Signal::INT).unwrap();
        assert!(!terminal.expect("ERROR: interrupted").contains("row(s)"));
    }
    terminal.answer(PROMPT, "count 't'\r", "2000 row(s)");
}
