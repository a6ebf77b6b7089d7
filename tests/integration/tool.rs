//! Runs the `minke` binary against a temporary server.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use minke::{Connection, Row, Scan, Server};

pub struct Tool {
    server: Server,
    pub connection: Connection,
}

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Tool {
    pub async fn start() -> Self {
        let server = Server::temporary().unwrap();
        let connection = server.connect().await.unwrap();
        Self { server, connection }
    }

    /// `arguments` are separated by spaces.
    pub fn spawn(&self, arguments: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_minke"));
        command.args(arguments.split_whitespace());
        command.args(["--connect", &self.server.address().to_string()]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    pub fn run(&self, arguments: &str) -> Ran {
        Ran::wait_for(self.spawn(arguments))
    }

    pub fn run_with_input(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut child = self.spawn(arguments);
        // A command that fails early does not read all of its input.
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        Ran::wait_for(child)
    }

    pub async fn rows(&self, table: &str) -> Vec<Row> {
        self.connection.table(table).scan(Scan::new()).collect_rows().await.unwrap()
    }
}

impl Ran {
    pub fn wait_for(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Self { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    /// Failed without a panic, with this in its message.
    #[track_caller]
    pub fn failed_with(self, message: &str) -> Self {
        assert!(matches!(self.status, Some(1 | 2)), "{:?}, wanted: {message}", self.status);
        assert!(self.stderr.contains(message), "wanted: {message}\ngot: {}", self.stderr);
        self
    }
}
