//! Picks which series a profile shows.

use super::data::Profile;
use super::heap::{is_heap_series, is_hidden_series};
use super::log::{Entry, Log};
use super::marks::Marks;
use super::quality::Quality;
use super::series::{Series, SeriesId, Total};
use super::table::{SharedTable, TraceId};

impl Profile {
    /// A profile for each event that was recorded, beginning with the one that this shows. Each has that event alone.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("run.folded");
    /// # std::fs::write(&path, "main;parse 3\n")?;
    /// for series in nperf::Profile::open(&path)?.each_series() {
    ///     println!("{} samples of {}", series.sample_count(), series.event());
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn each_series(&self) -> impl Iterator<Item = Profile> {
        self.series_ids().map(|id| self.alone(id))
    }

    /// Those that users see.
    pub(crate) fn series_ids(&self) -> impl ExactSizeIterator<Item = SeriesId> + use<> {
        let hidden = self.others.iter().rev().take_while(|series| is_hidden_series(&series.measure.event)).count();
        (0..=(self.others.len() - hidden) as u16).map(SeriesId)
    }

    /// With those that only serve to account for the heap, which come last.
    pub(crate) fn all_series_ids(&self) -> impl Iterator<Item = SeriesId> + use<> {
        (0..=self.others.len() as u16).map(SeriesId)
    }

    /// The names of the events, in the order of their series.
    pub(crate) fn events(&self) -> impl Iterator<Item = &str> {
        self.series_ids().map(|id| self.event_of(id))
    }

    pub(crate) fn event_of(&self, id: SeriesId) -> &str {
        id.other().map_or(self.event(), |index| &self.others[index].measure.event)
    }

    /// Less the heap's series, unless one of those is shown.
    pub(crate) fn without_heap(mut self) -> Self {
        self.others.retain(|series| !is_heap_series(&series.measure.event));
        self
    }

    /// No two of the entries have the same trace.
    pub(crate) fn replace_entries(&mut self, id: SeriesId, entries: &[Entry]) {
        let totals = entries.iter().map(|entry| (entry.trace, Total { weight: entry.weight, entries: 1 }));
        match id.other() {
            Some(index) => self.others[index].totals = totals.collect(),
            None => self.totals = self.dense(totals),
        }
        *self.log_of(id) = Log::default();
        self.log_of(id).extend(entries);
    }

    /// A total for every trace, from those of some.
    fn dense(&self, totals: impl Iterator<Item = (TraceId, Total)>) -> SharedTable<TraceId, Total> {
        let mut dense: SharedTable<TraceId, Total> = self.totals.rows().map(|_| Total::default()).collect();
        for (trace, total) in totals {
            dense[trace] = total;
        }
        dense
    }

    /// The traces that a series has entries of, with their totals. This is cheaper than [`Profile::alone`].
    pub(crate) fn totals_of(&self, id: SeriesId) -> Vec<(TraceId, Total)> {
        match id.other() {
            Some(index) => self.others[index].totals.rows().copied().collect(),
            None => self.traces().map(|(trace, _, total)| (trace, total)).collect(),
        }
    }

    /// A profile of just that series, with the same tables. The marks go with the one that is shown.
    pub(crate) fn alone(&self, id: SeriesId) -> Profile {
        let mut alone = Profile {
            meta: self.meta.clone(),
            quality: self.quality.clone(),
            tables: self.tables.clone(),
            totals: self.totals.clone(),
            log: self.log.clone(),
            others: Vec::new(),
            marks: if id == SeriesId::SHOWN { self.marks.clone() } else { Marks::default() },
        };
        if let Some(index) = id.other() {
            alone.exchange(self.others[index].clone());
        }
        alone
    }

    /// Shows that series. The one that was shown becomes the first of the others.
    pub(crate) fn show(&mut self, id: SeriesId) {
        if let Some(index) = id.other() {
            let series = self.others.remove(index);
            let was_shown = self.exchange(series);
            self.others.insert(0, was_shown);
        }
    }

    /// A pattern of tracepoints names many that never fire, and the first of those would show nothing.
    pub(crate) fn show_first_with_samples(&mut self) {
        if self.traces().next().is_none()
            && let Some(index) =
                self.others[..self.series_ids().len() - 1].iter().position(|series| series.totals.len() > 0)
        {
            self.show(SeriesId::of_other(index));
        }
    }

    /// A copy that shows that series, or else the first with samples.
    #[cfg(feature = "cli")]
    pub(crate) fn showing(&self, id: Option<SeriesId>) -> Profile {
        let mut copy = self.clone();
        match id {
            Some(id) => copy.show(id),
            None => copy.show_first_with_samples(),
        }
        copy
    }

    /// A recorder makes a clock its main event wherever the user named it. This restores the user's order.
    pub(crate) fn put_series_in_order(&mut self) {
        let place = std::mem::take(&mut self.meta.place_among_series).min(self.series_ids().len() - 1);
        if place > 0 {
            self.show(SeriesId::of_other(0));
            self.others[..place].rotate_left(1);
        }
    }

    /// Shows `series`, and returns the one that was shown.
    fn exchange(&mut self, mut series: Series) -> Series {
        let totals = self.dense(series.totals.rows().copied());
        series.quality.warnings = std::mem::take(&mut self.quality.warnings);
        let was_shown = Series {
            measure: self.meta.measure(),
            quality: std::mem::replace(&mut self.quality, series.quality),
            totals: self.traces().map(|(id, _, total)| (id, total)).collect(),
            log: std::mem::replace(&mut self.log, series.log),
        };
        self.totals = totals;
        self.meta = self.meta.with_measure(&series.measure);
        was_shown
    }

    pub(crate) fn log(&self, id: SeriesId) -> &Log {
        id.other().map_or(&self.log, |index| &self.others[index].log)
    }

    pub(crate) fn log_of(&mut self, id: SeriesId) -> &mut Log {
        match id.other() {
            Some(index) => &mut self.others[index].log,
            None => &mut self.log,
        }
    }

    /// The counts of a series.
    pub(crate) fn quality_of(&mut self, id: SeriesId) -> &mut Quality {
        match id.other() {
            Some(index) => &mut self.others[index].quality,
            None => &mut self.quality,
        }
    }
}
