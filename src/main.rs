use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// By default the allocator keeps freed memory for a second, which under a load of large cells
/// comes to hundreds of mebibytes. With these it keeps it for 10 ms, and nothing over 4 MiB at all.
const ALLOCATOR_SETTINGS: [(&str, &str); 2] =
    [("MIMALLOC_PURGE_DELAY", "10"), ("MIMALLOC_ARENA_MAX_OBJECT_SIZE", "4MiB")];

fn main() -> ExitCode {
    let is_server = env::args_os().nth(1).is_some_and(|command| command == "serve");
    let mut unset = ALLOCATOR_SETTINGS.to_vec();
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
