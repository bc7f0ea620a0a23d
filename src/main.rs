use std::process::ExitCode;

/// A search builds and drops a trace for each candidate. glibc's allocator returns that memory to the
/// kernel every time, which took a fifth of a sweep.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    vramplan::cli::main()
}
