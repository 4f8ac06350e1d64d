fn main() -> std::process::ExitCode {
    anabranch_cli::main(std::env::args_os().collect()).into()
}
