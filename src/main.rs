fn main() -> std::process::ExitCode {
    unloop::run(std::env::args_os())
}
