#[cfg(feature = "gateway")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Requests grow with each turn, so the buffers that they leave behind seldom fit the next.
    #[cfg(feature = "gateway")]
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 20);
    rollway::cli::main()
}
