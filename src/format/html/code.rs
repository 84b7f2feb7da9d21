//! The listings that `--with-code` puts into the page.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::analysis::annotate::{Annotator, Block, Lack, Row};
use crate::analysis::roles::{Role, Roles};
use crate::analysis::source::stale_sources;
use crate::base::text::printable;
use crate::profile::Profile;
use crate::profile::tables::FunctionId;

/// This many functions get a listing for their own weight, and as many of the program's own for their total.
const FUNCTIONS: usize = 20;
const BLOCKS_OF_A_FUNCTION: usize = 3;

/// What `web/src/payload.js` calls a `Listing`, for each of the hottest functions.
pub(super) fn listings(profile: &Profile, folders: &[PathBuf]) -> Value {
    let mut annotator = Annotator::new(profile, folders);
    let listing = |function: FunctionId| {
        let (blocks, _) = annotator.blocks(function, BLOCKS_OF_A_FUNCTION);
        let warnings: Value = stale_sources(profile, &[function])
            .iter()
            .map(|text| printable(&text.replace("\n ", ";")).into_owned())
            .collect();
        json!({ "name": function.0, "warnings": warnings, "blocks": blocks.iter().map(block).collect::<Value>() })
    };
    hottest(profile).into_iter().map(listing).collect()
}

fn hottest(profile: &Profile) -> Vec<FunctionId> {
    let tables = &profile.tables;
    let roles = Roles::new(tables);
    let mut is_own = tables.functions.map(|_| false);
    for location in tables.locations.rows() {
        for frame in &location.frames {
            is_own[frame.function] |= roles.of(location, frame) == Role::Own;
        }
    }
    let mut rows = profile.function_weights();
    let by_own = rows.iter().filter(|row| row.own > 0).filter_map(|row| row.function);
    let mut functions: Vec<_> = by_own.take(FUNCTIONS).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.total - row.off_cpu));
    functions.extend(rows.iter().filter_map(|row| row.function).filter(|&function| is_own[function]).take(FUNCTIONS));
    functions.sort_unstable();
    functions.dedup();
    functions
}

fn block(block: &Block) -> Value {
    let lack = block.lack.as_ref().map(|lack| match lack {
        Lack::OtherBuild(path) => format!("{path} is no longer the build that was recorded"),
        Lack::Missing(why) => why.clone(),
    });
    json!({
        "host": block.host.map(printable),
        "lack": lack.as_deref().map(printable),
        "rows": block.rows.iter().map(row).collect::<Value>(),
    })
}

fn row(row: &Row) -> Value {
    let source = row.source.as_ref().map(|source| {
        let inlined: Value = source.inlined.iter().map(|name| printable(name)).collect();
        json!({ "place": printable(&source.place), "text": printable(&source.text), "inlined": inlined })
    });
    json!({
        "address": format!("{:x}", row.address),
        "text": printable(&row.text),
        "isJumpTarget": row.is_jump_target,
        "source": source,
        "locations": row.locations.iter().map(|location| location.0).collect::<Value>(),
    })
}
