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

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanLayer {
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if let Some(entered) = context.metadata(id).and_then(|span| timeline::enter(span.name())) {
            let _ = ENTERED.try_with(|open| open.borrow_mut().push((id.clone(), entered)));
        }
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        let take = |open: &RefCell<Vec<(Id, Entered)>>| {
            let mut open = open.borrow_mut();
            open.iter().rposition(|entry| entry.0 == *id).map(|at| open.remove(at).1)
        };
        let Some((entered, span)) =
            ENTERED.try_with(take).ok().flatten().and_then(|entered| Some((entered, context.span(id)?)))
        else {
            return;
        };
        // The instance is dropped, and so ends, when the span is closed.
        let mut extensions = span.extensions_mut();
        if extensions.get_mut::<Instance>().is_none() {
            extensions.insert(Instance::new(span.name()));
        }
        extensions.get_mut::<Instance>().into_iter().for_each(|instance| instance.leave(&entered));
    }
}
