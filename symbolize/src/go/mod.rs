//! Names, lines, inlined calls and frame sizes from the table that Go's runtime keeps for its own tracebacks.
//!
//! That table, `.gopclntab`, is in every Go program, stripped or not. Only its list of functions is held in memory, and
//! the rest is read a few bytes at a time. `runtime/symtab.go` in Go's source defines the format.

mod function;
mod locate;
mod table;
mod values;

pub use locate::is_go;
pub use table::GoFunction;
pub(crate) use table::GoTable;
