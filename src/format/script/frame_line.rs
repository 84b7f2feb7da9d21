//! Parses the lines of a call chain: `ADDRESS SYMBOL+0xOFFSET (MODULE)`, and `FILE:LINE` under it.

/// What perf prints for a function or a module that it cannot name.
pub(crate) const UNKNOWN: &str = "[unknown]";
/// perf pads an address to this many columns.
pub(super) const ADDRESS_WIDTH: usize = 16;
/// Stands in place of the module, or after the source line.
const INLINED: &str = "(inlined)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FrameLine<'a> {
    pub address: u64,
    /// Empty if the text has no symbols.
    pub symbol: &'a str,
    pub offset: Option<u64>,
    pub module: Option<&'a str>,
    pub is_inlined: bool,
    /// The address takes as many columns as perf gives it.
    pub is_padded: bool,
}

impl<'a> FrameLine<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let text = line.trim_ascii_start();
        let (digits, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
        let address = parse_hex(digits)?;
        let indent = line.len() - text.len();

        let rest = rest.trim_ascii_start();
        let (symbol, module, is_inlined) = match rest.strip_suffix(INLINED) {
            Some(symbol) => (symbol, None, true),
            None => match split_module(rest) {
                Some((symbol, module)) => (symbol, Some(split_offset(module).0), false),
                None => (rest, None, false),
            },
        };
        let (symbol, offset) = split_offset(symbol.trim_ascii_end());
        Some(Self { address, symbol, offset, module, is_inlined, is_padded: indent + digits.len() >= ADDRESS_WIDTH })
    }

    /// Whether it ends as only a frame does.
    pub fn is_complete(&self) -> bool {
        self.module.is_some() || self.is_inlined
    }
}

pub(super) fn parse_hex(digits: &str) -> Option<u64> {
    // `from_str_radix` takes a sign too.
    if digits.starts_with('+') {
        return None;
    }
    u64::from_str_radix(digits, 16).ok()
}

/// Takes the last `+0x…` off a symbol or a module.
fn split_offset(text: &str) -> (&str, Option<u64>) {
    if let Some((name, suffix)) = text.rsplit_once('+')
        && let Some(offset) = suffix.strip_prefix("0x").and_then(parse_hex)
    {
        return (name, Some(offset));
    }
    (text, None)
}

/// Splits `SYMBOL (MODULE)`. Both may hold spaces and parentheses, as in `f(int) const (/bin/app (deleted))`.
fn split_module(text: &str) -> Option<(&str, &str)> {
    let Some(inner) = text.strip_suffix(')') else { return split_module_before_other_fields(text) };
    let mut depth = 0_usize;
    for (at, byte) in inner.bytes().enumerate().rev() {
        match byte {
            b')' => depth += 1,
            b'(' if depth > 0 => depth -= 1,
            b'(' => {
                let symbol = &inner[..at];
                let is_own_word = symbol.is_empty() || symbol.ends_with([' ', '\t']);
                return is_own_word.then_some((symbol, &inner[at + 1..]));
            }
            _ => {}
        }
    }
    None
}

/// In a sample of one line, fields such as registers and branches follow the module.
fn split_module_before_other_fields(text: &str) -> Option<(&str, &str)> {
    let start = text.find(" (/").or_else(|| text.find(" (["))?;
    let (module, _other_fields) = text[start + " (".len()..].split_once(") ")?;
    Some((&text[..start], module))
}

/// What `-F srcline` prints under a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SourceLine<'a> {
    /// The file and the line, if perf knew them.
    pub place: Option<(&'a str, u32)>,
    pub is_inlined: bool,
}

impl<'a> SourceLine<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let text = line.strip_prefix("  ")?;
        if text.starts_with([' ', '\t']) {
            return None;
        }
        let (text, is_inlined) = match text.strip_suffix(INLINED) {
            Some(before) => (before.trim_ascii_end(), true),
            None => (text, false),
        };
        if let Some((file, number)) = text.rsplit_once(':')
            && let Ok(number) = number.parse()
        {
            let is_known = !file.is_empty() && file != "??";
            return Some(Self { place: is_known.then_some((file, number)), is_inlined });
        }
        // Without debug info, perf prints `MODULE[ADDRESS]` or `SYMBOL+OFFSET`.
        let (_, number) = text.strip_suffix(']').map_or(text.rsplit_once('+'), |text| text.rsplit_once('['))?;
        parse_hex(number)?;
        Some(Self { place: None, is_inlined })
    }
}
