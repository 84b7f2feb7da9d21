//! Stands in for `libdl.so.2` while linking, so that the preloaded library asks for that. Before glibc 2.34, `dlsym` is
//! there. Later ones keep an empty library of that name, and musl takes the name for its own.

#![no_std]

#[unsafe(no_mangle)]
extern "C" fn dlsym() {}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
