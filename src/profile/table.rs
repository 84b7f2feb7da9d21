//! Rows that only their own kind of id can index.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

/// A row number of one table.
pub(crate) trait Id: Copy {
    fn from_index(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(pub u32);

        impl Id for $name {
            fn from_index(index: usize) -> Self {
                Self(index as u32)
            }
            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}
ids!(ModuleId, FunctionId, SignatureId, FileId, LocationId, StackId, ThreadId, SpanId, TraceId, TotalId);

impl SignatureId {
    pub const NONE: Self = Self(0);
}

impl FileId {
    pub const UNKNOWN: Self = Self(0);
}

impl StackId {
    pub const EMPTY: Self = Self(0);
}

impl SpanId {
    pub const NONE: Self = Self(0);
}

/// A value for each row of some table, as a calculation needs them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Table<I, T> {
    rows: Vec<T>,
    id: PhantomData<I>,
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<I, T> From<Vec<T>> for Table<I, T> {
    fn from(rows: Vec<T>) -> Self {
        Self { rows, id: PhantomData }
    }
}

impl<I: Id, T> Table<I, T> {
    pub fn push(&mut self, row: T) -> I {
        self.rows.push(row);
        I::from_index(self.rows.len() - 1)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn rows(&self) -> &[T] {
        &self.rows
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;
    fn index(&self, id: I) -> &T {
        &self.rows[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.rows[id.index()]
    }
}

/// The rows in one segment of a [`SharedTable`]. Copying that many takes microseconds.
const SEGMENT_ROWS: usize = 1024;

/// One of a profile's own tables. A clone shares its rows, and a change copies only the segment that it falls in.
/// So the thread that records can hand a profile of any size to another thread without delaying a sample.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SharedTable<I, T> {
    /// All but the last are full.
    segments: Vec<Arc<Vec<T>>>,
    len: usize,
    id: PhantomData<I>,
}

impl<I, T> Default for SharedTable<I, T> {
    fn default() -> Self {
        Self { segments: Vec::new(), len: 0, id: PhantomData }
    }
}

impl<I: Id, T: Clone> FromIterator<T> for SharedTable<I, T> {
    fn from_iter<Rows: IntoIterator<Item = T>>(rows: Rows) -> Self {
        let mut table = Self::default();
        for row in rows {
            table.push(row);
        }
        table
    }
}

impl<I: Id, T: Clone> SharedTable<I, T> {
    pub fn push(&mut self, row: T) -> I {
        let id = I::from_index(self.len);
        if self.len.is_multiple_of(SEGMENT_ROWS) {
            self.segments.push(Arc::default());
        }
        Arc::make_mut(&mut self.segments[self.len / SEGMENT_ROWS]).push(row);
        self.len += 1;
        id
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = I> + ExactSizeIterator + Clone + use<I, T> {
        (0..self.len).map(I::from_index)
    }

    pub fn rows(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator + Clone {
        self.ids().map(|id| &self[id])
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (I, &T)> + ExactSizeIterator + Clone {
        self.ids().map(|id| (id, &self[id]))
    }

    /// A table with the same ids, and a value made from each row.
    pub fn map<U>(&self, make: impl FnMut(&T) -> U) -> Table<I, U> {
        self.rows().map(make).collect::<Vec<_>>().into()
    }
}

impl<I: Id, T> Index<I> for SharedTable<I, T> {
    type Output = T;
    fn index(&self, id: I) -> &T {
        &self.segments[id.index() / SEGMENT_ROWS][id.index() % SEGMENT_ROWS]
    }
}

impl<I: Id, T: Clone> IndexMut<I> for SharedTable<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut Arc::make_mut(&mut self.segments[id.index() / SEGMENT_ROWS])[id.index() % SEGMENT_ROWS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_keeps_its_rows_and_shares_those_that_have_not_changed() {
        let mut table: SharedTable<TraceId, u32> = (0..5000).collect();
        let clone = table.clone();
        table[TraceId(1500)] = 0;
        table.push(5000);

        assert!(clone.rows().copied().eq(0..5000));
        assert_eq!((table[TraceId(1500)], table[TraceId(5000)]), (0, 5000));
        assert!(std::ptr::eq(&table[TraceId(3000)], &clone[TraceId(3000)]));
    }
}
