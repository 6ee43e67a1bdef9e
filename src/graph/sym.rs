//! Symbolic integers, for sizes that are known only at run time.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use crate::sorting::sort_by;

/// A constant, or a polynomial over symbols in a normal form, so that equal sizes usually compare equal.
/// Arithmetic wraps as int64 does. Two `SymInt`s that compare unequal may still have equal values.
///
/// `{}` formats the size for a user: a constant, a polynomial over the model's dimension names, or `?` for anything
/// else. `{:#}` formats the complete expression, including internal symbols.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SymInt(Repr);

/// An inclusive `(min, max)` interval.
type Bounds = (i64, i64);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Repr {
    Constant(i64),
    Polynomial(Arc<Polynomial>),
}

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Polynomial {
    terms: Vec<Term>,
    bounds: Bounds,
    complexity: usize,
}

/// The product of `coefficient` and the sorted `atoms`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Term {
    atoms: Vec<Atom>,
    coefficient: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Atom {
    Symbol { id: usize, bounds: Bounds, name: Arc<str>, is_internal: bool },
    Apply(Function, SymInt, SymInt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Function {
    Mul,
    Div,
    Min,
    Max,
    Less,
    Equal,
    Broadcast,
}

const UNBOUNDED: Bounds = (i64::MIN, i64::MAX);
/// A product that would expand to more terms than this stays unexpanded, which keeps expressions small.
const MAX_EXPANDED_TERMS: usize = 16;
/// A product also stays unexpanded if the copies of a factor would exceed this complexity. Otherwise a long chain of
/// products would grow exponentially.
const MAX_DUPLICATED_COMPLEXITY: usize = 256;

fn add_bounds(lhs: Bounds, rhs: Bounds) -> Bounds {
    (lhs.0.saturating_add(rhs.0), lhs.1.saturating_add(rhs.1))
}

fn mul_bounds(lhs: Bounds, rhs: Bounds) -> Bounds {
    let corners = [(lhs.0, rhs.0), (lhs.0, rhs.1), (lhs.1, rhs.0), (lhs.1, rhs.1)].map(|(a, b)| a.saturating_mul(b));
    corners.into_iter().fold((i64::MAX, i64::MIN), |(min, max), corner| (min.min(corner), max.max(corner)))
}

impl Function {
    fn evaluate(self, lhs: i64, rhs: i64) -> i64 {
        match self {
            Function::Mul => lhs.wrapping_mul(rhs),
            Function::Div if rhs == 0 => 0,
            Function::Div => lhs.wrapping_div(rhs) - i64::from(lhs.wrapping_rem(rhs) != 0 && (lhs < 0) != (rhs < 0)),
            Function::Min => lhs.min(rhs),
            Function::Max => lhs.max(rhs),
            Function::Less => i64::from(lhs < rhs),
            Function::Equal => i64::from(lhs == rhs),
            Function::Broadcast if lhs == 1 => rhs,
            Function::Broadcast => lhs,
        }
    }

    fn compute_bounds(self, lhs: Bounds, rhs: Bounds) -> Bounds {
        match self {
            Function::Mul => mul_bounds(lhs, rhs),
            Function::Div if rhs.0 == rhs.1 && rhs.0 > 0 => (lhs.0.div_euclid(rhs.0), lhs.1.div_euclid(rhs.0)),
            Function::Div if rhs.0 >= 0 => (lhs.0.min(0), lhs.1.max(0)),
            Function::Div => UNBOUNDED,
            Function::Min => (lhs.0.min(rhs.0), lhs.1.min(rhs.1)),
            Function::Max => (lhs.0.max(rhs.0), lhs.1.max(rhs.1)),
            Function::Less | Function::Equal => (0, 1),
            Function::Broadcast => (lhs.0.min(rhs.0), lhs.1.max(rhs.1)),
        }
    }
}

impl Atom {
    fn bounds(&self) -> Bounds {
        match self {
            Atom::Symbol { bounds, .. } => *bounds,
            Atom::Apply(function, lhs, rhs) => function.compute_bounds(lhs.bounds(), rhs.bounds()),
        }
    }

    fn complexity(&self) -> usize {
        match self {
            Atom::Symbol { .. } => 1,
            Atom::Apply(_, lhs, rhs) => 1 + lhs.complexity() + rhs.complexity(),
        }
    }
}

impl Term {
    /// Returns `self / divisor` if the division is exact for all symbol values.
    fn divide_exactly(&self, divisor: &Term) -> Option<Term> {
        let mut atoms = self.atoms.clone();
        for atom in &divisor.atoms {
            atoms.remove(atoms.iter().position(|candidate| candidate == atom)?);
        }
        let is_divisible = self.coefficient.checked_rem(divisor.coefficient)? == 0;
        is_divisible.then(|| Term { atoms, coefficient: self.coefficient / divisor.coefficient })
    }
}

impl SymInt {
    /// The maximum size of one dimension.
    pub const MAX_DIM: i64 = i32::MAX as i64;

    /// Creates the symbol `id`, whose value always lies within the inclusive `bounds`. Error messages show its `name`.
    pub fn symbol(id: usize, name: &str, bounds: (i64, i64)) -> SymInt {
        Self::from_atom(Atom::Symbol { id, bounds, name: name.into(), is_internal: false })
    }

    /// Creates a symbol whose `name` does not come from the model, and which error messages therefore show as `?`.
    pub fn internal_symbol(id: usize, name: &str, bounds: (i64, i64)) -> SymInt {
        Self::from_atom(Atom::Symbol { id, bounds, name: name.into(), is_internal: true })
    }

    /// The value, if it is a constant.
    pub fn as_constant(&self) -> Option<i64> {
        match self.0 {
            Repr::Constant(value) => Some(value),
            Repr::Polynomial(_) => None,
        }
    }

    /// Whether this is the constant `value`.
    pub fn equals_constant(&self, value: i64) -> bool {
        self.as_constant() == Some(value)
    }

    /// The inclusive minimum and maximum of the value.
    pub fn bounds(&self) -> (i64, i64) {
        match &self.0 {
            Repr::Constant(value) => (*value, *value),
            Repr::Polynomial(polynomial) => polynomial.bounds,
        }
    }

    /// The number of symbols and function applications in the expression, which measures the cost of evaluating it.
    pub fn complexity(&self) -> usize {
        match &self.0 {
            Repr::Constant(_) => 0,
            Repr::Polynomial(polynomial) => polynomial.complexity,
        }
    }

    /// The highest symbol ID in the expression.
    pub fn max_symbol_id(&self) -> Option<usize> {
        let get_max_id = |atom: &Atom| match atom {
            Atom::Symbol { id, .. } => Some(*id),
            Atom::Apply(_, lhs, rhs) => lhs.max_symbol_id().max(rhs.max_symbol_id()),
        };
        self.atoms().filter_map(get_max_id).max()
    }

    /// Calls `visit` with the ID of each symbol in the expression, once per occurrence.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(usize)) {
        for atom in self.atoms() {
            match atom {
                Atom::Symbol { id, .. } => visit(*id),
                Atom::Apply(_, lhs, rhs) => [lhs, rhs].into_iter().for_each(|operand| operand.for_each_symbol(visit)),
            }
        }
    }

    /// Inserts each symbol of the expression into `symbols`, keyed by its ID.
    pub fn collect_symbols(&self, symbols: &mut BTreeMap<usize, SymInt>) {
        for atom in self.atoms() {
            match atom {
                Atom::Symbol { id, .. } => _ = symbols.entry(*id).or_insert_with(|| Self::from_atom(atom.clone())),
                Atom::Apply(_, lhs, rhs) => [lhs, rhs].into_iter().for_each(|operand| operand.collect_symbols(symbols)),
            }
        }
    }

    /// Evaluates the expression. `symbols` holds the value of each symbol, indexed by ID.
    pub fn evaluate(&self, symbols: &[i64]) -> i64 {
        let evaluate_atom = |atom: &Atom| match atom {
            Atom::Symbol { id, .. } => symbols[*id],
            Atom::Apply(function, lhs, rhs) => function.evaluate(lhs.evaluate(symbols), rhs.evaluate(symbols)),
        };
        let evaluate_term =
            |term: &Term| term.atoms.iter().map(evaluate_atom).fold(term.coefficient, i64::wrapping_mul);
        match &self.0 {
            Repr::Constant(value) => *value,
            Repr::Polynomial(polynomial) => polynomial.terms.iter().map(evaluate_term).fold(0, i64::wrapping_add),
        }
    }

    /// Returns the product of `factors`.
    pub fn product<'a>(factors: impl IntoIterator<Item = &'a SymInt>) -> SymInt {
        factors.into_iter().fold(SymInt::from(1), |product, factor| product * factor)
    }

    /// Returns the quotient, rounded down. The result of a division by zero is unspecified.
    pub fn div_floor(&self, divisor: impl Into<SymInt>) -> SymInt {
        let divisor = divisor.into();
        if *self == divisor && !self.equals_constant(0) {
            return 1.into();
        }
        let [divisor_term] = &divisor.to_terms()[..] else { return self.apply(Function::Div, &divisor) };
        let mut exact_quotients = Vec::new();
        let mut indivisible_terms = Vec::new();
        for term in self.to_terms() {
            match term.divide_exactly(divisor_term) {
                Some(quotient) => exact_quotients.push(quotient),
                None => indivisible_terms.push(term),
            }
        }
        if indivisible_terms.is_empty() {
            return Self::from_terms(exact_quotients);
        }
        Self::from_terms(exact_quotients) + Self::from_terms(indivisible_terms).normalize_quotient(&divisor)
    }

    /// Returns `floor(self / divisor)` in a normal form, so that differently nested divisions of one size compare
    /// equal. For a constant `divisor`, the result has one division, and the constant term of its dividend is less than
    /// the divisor. The normalization applies only to operands that are too small to overflow.
    fn normalize_quotient(&self, divisor: &SymInt) -> SymInt {
        let is_small = |size: &SymInt| size.bounds().0 > -(1 << 40) && size.bounds().1 < 1 << 40;
        let Some(divisor_value @ 1..0x1_0000) =
            divisor.as_constant().filter(|_| self.as_constant().is_none() && is_small(self))
        else {
            return self.apply(Function::Div, divisor);
        };
        let constant = self.to_terms().iter().find(|term| term.atoms.is_empty()).map_or(0, |term| term.coefficient);
        let variable = self - constant;
        let remainder = constant.rem_euclid(divisor_value);
        let quotient = match variable.as_atom() {
            Some(Atom::Apply(Function::Div, inner_dividend, inner_divisor))
                if is_small(inner_dividend) && matches!(inner_divisor.as_constant(), Some(1..0x1_0000)) =>
            {
                (inner_dividend + inner_divisor * remainder).div_floor(inner_divisor * divisor_value)
            }
            _ => (variable + remainder).apply(Function::Div, divisor),
        };
        quotient + constant.div_euclid(divisor_value)
    }

    /// Returns the quotient, rounded up. `divisor` must be positive.
    pub fn div_ceil(&self, divisor: impl Into<SymInt>) -> SymInt {
        let divisor = divisor.into();
        (self + &divisor - 1).div_floor(divisor)
    }

    /// Returns the quotient, rounded toward zero.
    pub fn div_trunc(&self, divisor: impl Into<SymInt>) -> SymInt {
        let divisor = divisor.into();
        let dividend_sign = self.less(0) * -2 + 1;
        let divisor_sign = divisor.less(0) * -2 + 1;
        (self * &dividend_sign).div_floor(divisor * &divisor_sign) * dividend_sign * divisor_sign
    }

    /// Returns the minimum of `self` and `other`. (`Ord::min` compares the expressions, not their values.)
    pub fn minimum(&self, other: impl Into<SymInt>) -> SymInt {
        let other = other.into();
        match self.prove_order(&other) {
            Some(true) => self.clone(),
            Some(false) => other,
            None => self.apply_commutative(Function::Min, &other),
        }
    }

    /// Returns the maximum of `self` and `other`. (`Ord::max` compares the expressions, not their values.)
    pub fn maximum(&self, other: impl Into<SymInt>) -> SymInt {
        let other = other.into();
        match self.prove_order(&other) {
            Some(true) => other,
            Some(false) => self.clone(),
            None => self.apply_commutative(Function::Max, &other),
        }
    }

    /// Returns 1 if `self < other`, and 0 otherwise.
    pub fn less(&self, other: impl Into<SymInt>) -> SymInt {
        let other = other.into();
        match self.compute_difference_bounds(&other) {
            (_, ..0) => 1.into(),
            (0.., _) => 0.into(),
            _ => self.apply(Function::Less, &other),
        }
    }

    /// Returns 1 if `self <= other`, and 0 otherwise.
    pub fn less_or_equal(&self, other: impl Into<SymInt>) -> SymInt {
        other.into().less(self).not()
    }

    /// Returns 1 if `self == other`, and 0 otherwise.
    pub fn equals(&self, other: impl Into<SymInt>) -> SymInt {
        let other = other.into();
        match self.compute_difference_bounds(&other) {
            (0, 0) => 1.into(),
            (1.., _) | (_, ..0) => 0.into(),
            _ => self.apply_commutative(Function::Equal, &other),
        }
    }

    /// Returns the logical negation of `self`, which must be 0 or 1.
    pub fn not(&self) -> SymInt {
        -self + 1
    }

    /// Returns `if_true` if `self` is 1, and `if_false` if it is 0.
    pub fn select(&self, if_true: impl Into<SymInt>, if_false: impl Into<SymInt>) -> SymInt {
        let if_false = if_false.into();
        self * (if_true.into() - &if_false) + if_false
    }

    /// Returns the size that two dimensions broadcast to. The caller checks that they are compatible.
    pub fn broadcast(&self, other: &SymInt) -> SymInt {
        if self == other || other.equals_constant(1) || self.dominates_in_broadcast(other) {
            self.clone()
        } else if self.equals_constant(1) || other.dominates_in_broadcast(self) {
            other.clone()
        } else {
            self.apply_commutative(Function::Broadcast, other)
        }
    }

    /// Whether `other` is 1 whenever `self` is 1, in which case they broadcast to `self`.
    fn dominates_in_broadcast(&self, other: &SymInt) -> bool {
        let (min, max) = self.bounds();
        let is_clamp_of_self = matches!(other.as_atom(),
            Some(Atom::Apply(Function::Min, limit, size)) if size == self && limit.bounds().0 >= 1);
        let is_operand_of_self =
            matches!(self.as_atom(), Some(Atom::Apply(Function::Broadcast, lhs, rhs)) if lhs == other || rhs == other);
        min > 1 || max < 1 || is_clamp_of_self || is_operand_of_self
    }

    fn atoms(&self) -> impl Iterator<Item = &Atom> {
        let terms = if let Repr::Polynomial(polynomial) = &self.0 { &polynomial.terms[..] } else { &[] };
        terms.iter().flat_map(|term| &term.atoms)
    }

    fn as_atom(&self) -> Option<&Atom> {
        let Repr::Polynomial(polynomial) = &self.0 else { return None };
        let [Term { atoms, coefficient: 1 }] = &polynomial.terms[..] else { return None };
        (atoms.len() == 1).then(|| &atoms[0])
    }

    /// Returns saturated bounds on `self - other`. A symbolic subtraction cancels common terms and so gives tighter
    /// bounds, but it is valid only if it cannot wrap.
    fn compute_difference_bounds(&self, other: &SymInt) -> Bounds {
        let lhs = self.bounds();
        let rhs = other.bounds();
        let interval = (lhs.0.saturating_sub(rhs.1), lhs.1.saturating_sub(rhs.0));
        if self == other {
            (0, 0)
        } else if interval.0 == i64::MIN || interval.1 == i64::MAX {
            interval
        } else {
            let (min, max) = (self - other).bounds();
            (min.max(interval.0), max.min(interval.1))
        }
    }

    /// Returns `Some(true)` if `self <= other` always holds, and `Some(false)` if `self >= other` always holds.
    fn prove_order(&self, other: &SymInt) -> Option<bool> {
        let (min, max) = self.compute_difference_bounds(other);
        (max <= 0 || min >= 0).then_some(max <= 0)
    }

    fn apply(&self, function: Function, other: &SymInt) -> SymInt {
        match (self.as_constant(), other.as_constant()) {
            (Some(lhs), Some(rhs)) => function.evaluate(lhs, rhs).into(),
            _ => Self::from_atom(Atom::Apply(function, self.clone(), other.clone())),
        }
    }

    fn apply_commutative(&self, function: Function, other: &SymInt) -> SymInt {
        if self <= other { self.apply(function, other) } else { other.apply(function, self) }
    }

    fn to_terms(&self) -> Vec<Term> {
        match &self.0 {
            Repr::Constant(0) => Vec::new(),
            Repr::Constant(value) => vec![Term { atoms: Vec::new(), coefficient: *value }],
            Repr::Polynomial(polynomial) => polynomial.terms.clone(),
        }
    }

    fn from_atom(atom: Atom) -> SymInt {
        Self::from_terms(vec![Term { atoms: vec![atom], coefficient: 1 }])
    }

    fn from_terms(mut terms: Vec<Term>) -> SymInt {
        sort_by(&mut terms, |a, b| b.atoms.cmp(&a.atoms));
        terms.dedup_by(|next, previous| {
            let are_like_terms = next.atoms == previous.atoms;
            if are_like_terms {
                previous.coefficient = previous.coefficient.wrapping_add(next.coefficient);
            }
            are_like_terms
        });
        terms.retain(|term| term.coefficient != 0);
        if terms.iter().all(|term| term.atoms.is_empty()) {
            return terms.first().map_or(0, |term| term.coefficient).into();
        }
        let compute_term_bounds =
            |term: &Term| term.atoms.iter().map(Atom::bounds).fold((term.coefficient, term.coefficient), mul_bounds);
        let bounds = terms.iter().map(compute_term_bounds).fold((0, 0), add_bounds);
        let complexity = terms.iter().flat_map(|term| &term.atoms).map(Atom::complexity).sum();
        SymInt(Repr::Polynomial(Arc::new(Polynomial { terms, bounds, complexity })))
    }

    fn wrapping_add(&self, other: &SymInt) -> SymInt {
        match (self.as_constant(), other.as_constant()) {
            (Some(lhs), Some(rhs)) => lhs.wrapping_add(rhs).into(),
            (Some(0), _) => other.clone(),
            (_, Some(0)) => self.clone(),
            _ => Self::from_terms([self.to_terms(), other.to_terms()].concat()),
        }
    }

    fn wrapping_sub(&self, other: &SymInt) -> SymInt {
        self.wrapping_add(&-other)
    }

    fn wrapping_mul(&self, other: &SymInt) -> SymInt {
        match (self.as_constant(), other.as_constant()) {
            (Some(lhs), Some(rhs)) => return lhs.wrapping_mul(rhs).into(),
            (Some(1), _) => return other.clone(),
            (_, Some(1)) => return self.clone(),
            _ => {}
        }
        let lhs_terms = self.to_terms();
        let rhs_terms = other.to_terms();
        let measure_duplication =
            |factor: &SymInt, copy_count: usize| factor.complexity().saturating_mul(copy_count.saturating_sub(1));
        let duplicated = measure_duplication(self, rhs_terms.len()).max(measure_duplication(other, lhs_terms.len()));
        let has_too_many_terms =
            lhs_terms.len().min(rhs_terms.len()) > 1 && lhs_terms.len() * rhs_terms.len() > MAX_EXPANDED_TERMS;
        if has_too_many_terms || duplicated > MAX_DUPLICATED_COMPLEXITY {
            return self.apply_commutative(Function::Mul, other);
        }
        let multiply_terms = |lhs: &Term, rhs: &Term| {
            let mut atoms = [&lhs.atoms[..], &rhs.atoms[..]].concat();
            sort_by(&mut atoms, Atom::cmp);
            Term { atoms, coefficient: lhs.coefficient.wrapping_mul(rhs.coefficient) }
        };
        Self::from_terms(
            lhs_terms.iter().flat_map(|lhs| rhs_terms.iter().map(|rhs| multiply_terms(lhs, rhs))).collect(),
        )
    }
}

impl From<i64> for SymInt {
    fn from(value: i64) -> Self {
        SymInt(Repr::Constant(value))
    }
}

impl From<&SymInt> for SymInt {
    fn from(value: &SymInt) -> Self {
        value.clone()
    }
}

macro_rules! implement_operators {
    ($($operator:ident $method:ident $implementation:ident,)+) => {$(
        impl<T: Into<SymInt>> $operator<T> for SymInt {
            type Output = SymInt;
            fn $method(self, other: T) -> SymInt {
                self.$implementation(&other.into())
            }
        }

        impl<T: Into<SymInt>> $operator<T> for &SymInt {
            type Output = SymInt;
            fn $method(self, other: T) -> SymInt {
                self.$implementation(&other.into())
            }
        }
    )+};
}

implement_operators! { Add add wrapping_add, Sub sub wrapping_sub, Mul mul wrapping_mul, }

impl Neg for &SymInt {
    type Output = SymInt;
    fn neg(self) -> SymInt {
        self * -1
    }
}

impl fmt::Display for SymInt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let polynomial = match &self.0 {
            Repr::Constant(value) => return value.fmt(f),
            Repr::Polynomial(polynomial) => polynomial,
        };
        if !f.alternate() && !self.atoms().all(|atom| matches!(atom, Atom::Symbol { is_internal: false, .. })) {
            return f.write_str("?");
        }
        for (index, term) in polynomial.terms.iter().enumerate() {
            let mut factors = Vec::new();
            if term.coefficient.unsigned_abs() != 1 || term.atoms.is_empty() {
                factors.push(term.coefficient.unsigned_abs().to_string());
            }
            factors.extend(term.atoms.iter().map(|atom| match atom {
                Atom::Symbol { name, .. } => name.to_string(),
                Atom::Apply(function, lhs, rhs) => {
                    format!("{}({lhs:#}, {rhs:#})", format!("{function:?}").to_lowercase())
                }
            }));
            let sign = [["", "-"], [" + ", " - "]][index.min(1)][usize::from(term.coefficient < 0)];
            write!(f, "{sign}{}", factors.join("*"))?;
        }
        Ok(())
    }
}
