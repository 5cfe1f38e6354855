//! The overall verdict on a run. Every command and page uses this one.

use super::{Summary, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judgement {
    /// The fleet meets the SLO and keeps up with the load.
    Holds,
    Missed,
    /// The fleet meets every bound so far, but its queue keeps growing.
    Overloaded,
    /// The fleet meets the SLO, but cuts short answers that another cell of the sweep gives in full.
    CutsShort,
    /// There is no SLO, and no request failed.
    NoSlo,
    /// There is no SLO, and some requests failed.
    Failures,
}

impl Judgement {
    pub fn of(slo: &Verdict, is_overloaded: bool) -> Self {
        match (slo.declared, slo.met) {
            (true, false) => Self::Missed,
            _ if is_overloaded => Self::Overloaded,
            (true, true) => Self::Holds,
            (false, true) => Self::NoSlo,
            (false, false) => Self::Failures,
        }
    }

    /// For a column headed "SLO".
    pub fn label(self) -> &'static str {
        match self {
            Self::Holds => "met",
            Self::Missed => "missed",
            Self::Overloaded => "overloaded",
            Self::CutsShort => "cuts short",
            Self::NoSlo => "none",
            Self::Failures => "failures",
        }
    }
}

impl Summary {
    pub fn is_overloaded(&self) -> bool {
        self.warnings.iter().any(|warning| warning.code == super::warnings::OVERLOADED)
    }

    pub fn judgement(&self) -> Judgement {
        Judgement::of(&self.traffic.slo, self.is_overloaded())
    }
}
