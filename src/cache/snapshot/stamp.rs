//! When a snapshot was made, by two clocks, as the date cannot always be trusted.

use std::time::Duration;

use super::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// `None` if the system does not tell its boots apart.
    pub boot: Option<u128>,
    pub since_boot: Duration,
    pub since_1970: Duration,
}

impl Stamp {
    /// The time since `earlier`, by whichever clock says more. It cannot be told if the host has
    /// booted since, and its date is now the earlier one.
    pub fn since(self, earlier: Self) -> Option<Duration> {
        let by_date = self.since_1970.checked_sub(earlier.since_1970);
        match self.boot.zip(earlier.boot) {
            Some((now, then)) if now == then => {
                self.since_boot.checked_sub(earlier.since_boot).max(by_date)
            }
            Some(_) => by_date.map(|time| time.max(self.since_boot)),
            None => by_date,
        }
    }

    /// How far the date has been set forward since `earlier`, which is from the same boot.
    pub fn jump_since(self, earlier: Self) -> Duration {
        let by_date = self.since_1970.saturating_sub(earlier.since_1970);
        by_date.saturating_sub(self.since_boot.saturating_sub(earlier.since_boot))
    }

    pub(super) fn encode(self) -> Vec<u8> {
        let [since_boot, since_1970] =
            [self.since_boot, self.since_1970].map(|time| (time.as_millis() as u64).to_be_bytes());
        [&self.boot.unwrap_or(0).to_be_bytes()[..], &since_boot, &since_1970].concat()
    }

    pub(super) fn decode(mut fields: Fields<'_>) -> Option<Self> {
        Some(Self {
            boot: Some(u128::from_be_bytes(fields.array()?)).filter(|id| *id != 0),
            since_boot: Duration::from_millis(fields.number()?),
            since_1970: Duration::from_millis(fields.number()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(boot: u128, since_boot: u64, since_1970: u64) -> Stamp {
        let [since_boot, since_1970] = [since_boot, since_1970].map(Duration::from_secs);
        Stamp { boot: Some(boot), since_boot, since_1970 }
    }

    #[test]
    fn no_clock_makes_a_snapshot_younger_than_another_proves() {
        let since = |now: Stamp| now.since(stamp(1, 100, 5000)).map(|time| time.as_secs());
        assert_eq!(since(stamp(1, 130, 5030)), Some(30));
        assert_eq!(since(stamp(1, 130, 7)), Some(30), "the date was set back");
        assert_eq!(since(stamp(1, 130, 9000)), Some(4000), "the machine was paused");
        assert_eq!(since(stamp(2, 20, 5600)), Some(600));
        assert_eq!(since(stamp(2, 20, 5001)), Some(20), "the date stood still while it was off");
        assert_eq!(since(stamp(2, 20, 20)), None, "it booted in 1970");
    }

    #[test]
    fn only_a_step_forward_is_a_jump() {
        let jump = |now: Stamp| now.jump_since(stamp(1, 100, 5000)).as_secs();
        assert_eq!([5001, 20, 8601].map(|date| jump(stamp(1, 101, date))), [0, 0, 3600]);
    }
}
