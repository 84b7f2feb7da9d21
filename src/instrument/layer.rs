//! Turns `tracing`'s spans into nperf's.

use std::cell::RefCell;
use std::fmt;

use tracing_core::Subscriber;
use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::instance::OpenInstance;
use super::local::{self, Entered};

/// A `tracing` layer that labels samples with the names of the spans that are entered.
///
/// An instance lasts from its first entry until it is closed. Its value is that of its first field that holds a whole
/// number and is not negative, unless [`value_field`](Self::value_field) names one. Needs the feature `tracing`.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(nperf::SpanLayer::new()).init();
/// ```
#[derive(Clone, Debug, Default)]
pub struct SpanLayer {
    value_field: Option<&'static str>,
}

impl SpanLayer {
    /// A layer for every span. Narrow it with `Layer::with_filter`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes each instance's value from the field of this name, and from no other.
    #[must_use]
    pub fn value_field(self, name: &'static str) -> Self {
        Self { value_field: Some(name) }
    }

    /// Gives a span the value among the fields that `visit` shows, unless it has one.
    fn take_value<S: Subscriber + for<'a> LookupSpan<'a>>(
        &self,
        id: &Id,
        context: &Context<'_, S>,
        visit: impl FnOnce(&mut ValueFinder),
    ) {
        if !local::is_observed() {
            return;
        }
        let mut finder = ValueFinder { field: self.value_field, value: None };
        visit(&mut finder);
        if finder.value.is_some() {
            with_instance(id, context, |instance| instance.value = instance.value.or(finder.value));
        }
    }
}

struct ValueFinder {
    field: Option<&'static str>,
    value: Option<u64>,
}

impl Visit for ValueFinder {
    fn record_u64(&mut self, field: &Field, value: u64) {
        if self.field.is_none_or(|wanted| wanted == field.name()) {
            self.value.get_or_insert(value);
        }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        if let Ok(value) = value.try_into() {
            self.record_u64(field, value);
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}

/// The instance is dropped, and so ends, when the span is closed.
fn with_instance<S: Subscriber + for<'a> LookupSpan<'a>>(
    id: &Id,
    context: &Context<'_, S>,
    change: impl FnOnce(&mut OpenInstance),
) {
    let Some(span) = context.span(id) else { return };
    let mut extensions = span.extensions_mut();
    if let Some(instance) = extensions.get_mut::<OpenInstance>() {
        change(instance);
    } else {
        let mut instance = OpenInstance::new(span.name(), None);
        change(&mut instance);
        extensions.insert(instance);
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
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        self.take_value(id, &context, |finder| attributes.record(finder));
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        self.take_value(id, &context, |finder| values.record(finder));
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.metadata(id) else { return };
        let Some(entered) = local::enter(span.name()) else { return };
        // This fails only while the thread exits, when its spans no longer matter.
        let _ = ENTERED.try_with(|entries| entries.borrow_mut().push((id.clone(), entered)));
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        if let Some(entered) = take_entry(id) {
            with_instance(id, &context, |instance| instance.leave(&entered));
        }
    }
}
