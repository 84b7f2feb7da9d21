use tikv_jemallocator::Jemalloc;

#[path = "../../fixtures/node.rs"]
mod node;

#[global_allocator]
static HEAP: nperf::Heap<Jemalloc> = nperf::Heap::new(Jemalloc);

#[test]
fn a_leak_is_found() {
    node::assert_leak_is_found(&node::profile_itself());
}
