use mimalloc::MiMalloc;

#[path = "../../fixtures/node.rs"]
mod node;

#[global_allocator]
static HEAP: nperf::Heap<MiMalloc> = nperf::Heap::new(MiMalloc);

#[test]
fn a_leak_is_found() {
    node::assert_leak_is_found(&node::profile_itself());
}
