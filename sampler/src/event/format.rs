//! The bits of an event's `config` fields that one of a PMU's terms stands for.

/// The fields of `perf_event_attr`, by the names that sysfs has for them.
const FIELDS: [&str; 4] = ["config", "config1", "config2", "config3"];

/// The values of [`FIELDS`].
pub(super) type Configs = [u64; FIELDS.len()];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Format {
    field: usize,
    mask: u64,
}

impl Format {
    /// Parses a file in a PMU's `format` folder, such as `config1:1,6-10,44`.
    pub fn parse(text: &str) -> Option<Self> {
        let (field, ranges) = text.split_once(':')?;
        let mut mask = 0;
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            for bit in first.parse::<u32>().ok()?..=last.parse().ok()? {
                mask |= 1u64.checked_shl(bit)?;
            }
        }
        Some(Self { mask, ..Self::whole_field(field)? })
    }

    /// Every PMU takes a field's own name as a term.
    pub fn whole_field(name: &str) -> Option<Self> {
        Some(Self { field: FIELDS.iter().position(|&field| field == name)?, mask: u64::MAX })
    }

    pub fn largest_value(self) -> u64 {
        u64::MAX.checked_shr(self.mask.count_zeros()).unwrap_or(0)
    }

    /// Spreads the value over the term's bits, from the lowest up, in place of what they held.
    pub fn store(self, mut value: u64, configs: &mut Configs) {
        let field = &mut configs[self.field];
        *field &= !self.mask;
        for bit in (0..u64::BITS).filter(|bit| self.mask & (1 << bit) != 0) {
            *field |= (value & 1) << bit;
            value >>= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_that_fits_can_be_read_back_from_its_bits_and_changes_no_others() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let bits: Vec<u32> = (0..64).filter(|&bit| bit == 7 || random.bool()).collect();
            let list: Vec<_> = bits.iter().map(u32::to_string).collect();
            let format = Format::parse(&format!("config2:{}", list.join(","))).unwrap();
            let value = random.u64(..=format.largest_value());
            let before = random.u64(..);
            let mut configs = [before; 4];
            format.store(value, &mut configs);

            let read_back = bits.iter().rev().fold(0, |sum, bit| sum << 1 | (configs[2] >> bit & 1));
            assert_eq!(read_back, value);
            assert_eq!(configs[2] & !format.mask, before & !format.mask);
            assert_eq!([configs[0], configs[1], configs[3]], [before; 3]);
        }
    }

    #[test]
    fn a_malformed_format_is_none() {
        for text in ["", "config", "config:", "config:64", "config:0-4000000000", "config9:1", "config:a"] {
            assert_eq!(Format::parse(text), None, "{text}");
        }
    }
}
