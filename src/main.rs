use std::process::ExitCode;

fn main() -> ExitCode {
    vramplan::cli::main()
}
