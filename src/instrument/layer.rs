//! Turns `tracing`'s spans into nperf's.

use std::cell::RefCell;

use tracing_core::Subscriber;
use tracing_core::span::Id;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::slow::Instance;
use super::timeline::{self, Entered};

/// A `tracing` layer that labels samples with the names of the spans that are entered.
///
/// For [`on_slow_span`](crate::Builder::on_slow_span), a span lasts from its first entry until it is closed.
/// Needs the feature `tracing`.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(nperf::SpanLayer::new()).init();
/// ```
#[derive(Clone, Debug, Default)]
pub struct SpanLayer(());

impl SpanLayer {
    /// A layer for every span. Narrow it with `Layer::with_filter`.
    pub fn new() -> Self {
        Self(())
    }
}

thread_local! {
    /// A span can be entered on several threads at once, so each keeps its own entries.
    static ENTERED: RefCell<Vec<(Id, Entered)>> = const { RefCell::new(Vec::new()) };
}

/// Takes this thread's latest entry into that span.
fn take_entry(id: &Id) -> Option<Entered> {
    let take = |entries: &RefCell<Vec<(Id, Entered)>>| {
        let mut entries = entries.borrow_mut();
        let latest = entries.iter().rposition(|(entered_id, _)| entered_id == id)?;
        let (_, entered) = entries.remove(latest);
        Some(entered)
    };
    ENTERED.try_with(take).ok()?
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanLayer {
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.metadata(id) else { return };
        let Some(entered) = timeline::enter(span.name()) else { return };
        // This fails only while the thread exits, when its spans no longer matter.
        let _ = ENTERED.try_with(|entries| entries.borrow_mut().push((id.clone(), entered)));
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        let Some(entered) = take_entry(id) else { return };
        let Some(span) = context.span(id) else { return };
        // The instance is dropped, and so ends, when the span is closed.
        let mut extensions = span.extensions_mut();
        if let Some(instance) = extensions.get_mut::<Instance>() {
            instance.leave(&entered);
        } else {
            let mut instance = Instance::new(span.name());
            instance.leave(&entered);
            extensions.insert(instance);
        }
    }
}
