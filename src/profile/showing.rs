//! Picks which series a profile shows.

use super::data::Profile;
use super::log::Log;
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

    pub(crate) fn series_ids(&self) -> impl Iterator<Item = SeriesId> + use<> {
        (0..=self.others.len() as u16).map(SeriesId)
    }

    /// The names of the events, in the order of their series.
    pub(crate) fn events(&self) -> impl Iterator<Item = &str> {
        [self.event()].into_iter().chain(self.others.iter().map(|series| &*series.measure.event))
    }

    /// The traces that a series has entries of, with their totals. This is cheaper than [`Profile::alone`].
    #[cfg(any(feature = "html", feature = "pprof"))]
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
            && let Some(index) = self.others.iter().position(|series| series.totals.len() > 0)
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
        let place = std::mem::take(&mut self.meta.place_among_series).min(self.others.len());
        if place > 0 {
            self.show(SeriesId::of_other(0));
            self.others[..place].rotate_left(1);
        }
    }

    /// Shows `series`, and returns the one that was shown.
    fn exchange(&mut self, mut series: Series) -> Series {
        let mut totals: SharedTable<TraceId, Total> = self.totals.rows().map(|_| Total::default()).collect();
        for &(trace, total) in series.totals.rows() {
            totals[trace] = total;
        }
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
