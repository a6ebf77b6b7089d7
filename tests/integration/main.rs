//! Every test that drives a whole server, in one binary.

mod admin;
mod bench;
mod concurrency;
mod damage;
mod durability;
mod faults;
mod filters;
mod formats;
mod import_export;
mod memory;
mod model;
mod operations;
mod process;
mod protocol;
mod reclaim;
mod retries;
mod rig;
mod scans;
mod shell;
mod shell_terminal;
mod supervision;
mod tool;
mod versions;
mod write_buffer;
