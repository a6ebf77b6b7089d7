use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// By default the allocator keeps freed memory for a second, which under a load of large cells
/// comes to hundreds of mebibytes. These allow 10 ms at most, and no time for buffers over 4 MiB.
fn allocator_settings() -> Vec<(&'static str, &'static str)> {
    // Without the flag in `.cargo/config.toml`, the allocator has pages of 4 MiB. Such a page keeps
    // any freed memory that it reuses resident, so freed memory must go back to the system at once.
    let flags = option_env!("CFLAGS").unwrap_or_default();
    let delay_ms = if flags.contains("-DMI_ENABLE_LARGE_PAGES=0") { "10" } else { "0" };
    vec![("MIMALLOC_PURGE_DELAY", delay_ms), ("MIMALLOC_ARENA_MAX_OBJECT_SIZE", "4MiB")]
}

fn main() -> ExitCode {
    let is_server = env::args_os().nth(1).is_some_and(|command| command == "serve");
    let mut unset = allocator_settings();
    unset.retain(|(name, _)| env::var_os(name).is_none());
    if is_server && !unset.is_empty() {
        // The allocator reads its settings before `main`, so the process starts again with them.
        let error = env::current_exe()
            .map(|program| Command::new(program).args(env::args_os().skip(1)).envs(unset).exec());
        let error = error.unwrap_or_else(|error| error);
        eprintln!("WARNING: the allocator keeps its defaults, and may pass the budget: {error}");
    }
    minke::cli::run()
}
