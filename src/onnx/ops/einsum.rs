//! Einstein summation, as a left-to-right sequence of batched matmuls.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::graph::{Indexing, SymInt, Value};
use crate::sorting::sort_by;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[define_op("Einsum", lower_einsum)];

/// The ASCII code of a subscript letter or, if negative, an axis of the ellipsis counted from its end.
type Label = i32;

/// An operand with a distinct label for each axis.
struct Term<'g> {
    value: Value<'g>,
    labels: Vec<Label>,
}

/// Parses the subscripts of one term. `get_ellipsis_rank` maps its number of letters to the number of axes in its
/// ellipsis.
fn parse_labels(subscripts: &str, get_ellipsis_rank: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let (prefix, suffix) = subscripts.split_once("...").unwrap_or((subscripts, ""));
    let is_alphabetic = prefix.bytes().chain(suffix.bytes()).all(|byte| byte.is_ascii_alphabetic());
    ensure!(is_alphabetic, InvalidArgument, "a term must be letters with at most one ellipsis, got {subscripts:?}");
    let letter_count = prefix.len() + suffix.len();
    let ellipsis_rank = if letter_count < subscripts.len() { get_ellipsis_rank(letter_count) as Label } else { 0 };
    Ok(prefix.bytes().map(Label::from).chain(-ellipsis_rank..0).chain(suffix.bytes().map(Label::from)).collect())
}

/// Returns `labels` in order of first occurrence, without repetitions.
fn deduplicate_labels(labels: impl IntoIterator<Item = Label>) -> Vec<Label> {
    let mut unique = Vec::new();
    labels.into_iter().for_each(|label| unique.extend((!unique.contains(&label)).then_some(label)));
    unique
}

impl<'g> Term<'g> {
    /// A label that `subscripts` repeats selects the diagonal of its axes.
    fn new(mut value: Value<'g>, subscripts: Vec<Label>) -> Result<Self> {
        let rank = value.rank();
        ensure!(
            subscripts.len() == rank,
            ShapeMismatch,
            "an input with {rank} axes has {} subscripts",
            subscripts.len()
        );
        let labels = deduplicate_labels(subscripts.iter().copied());
        if labels.len() < rank {
            let graph = value.builder();
            let input_shape = value.shape();
            let get_label_size =
                |label: &Label| &input_shape[subscripts.iter().position(|other| other == label).unwrap_or(0)];
            let shape: Vec<SymInt> = labels.iter().map(get_label_size).cloned().collect();
            let mut indices = Vec::new();
            for (label, size) in subscripts.iter().zip(input_shape.iter()) {
                graph.require_equal(
                    get_label_size(label),
                    size,
                    "the axes of a repeated subscript must be equal, got {} and {}",
                )?;
                let trailing_rank = labels.iter().skip_while(|other| *other != label).count();
                indices.push(graph.iota(size)?.expand_rank(trailing_rank, true)?);
            }
            let indexing = Indexing { data_axes: vec![None; labels.len()], indexed_axes: (0..rank).collect() };
            value = value.gather(indexing, &indices, &shape)?;
        }
        Ok(Term { value, labels })
    }

    fn find_axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|candidate| candidate == label)).collect()
    }

    fn get_dims(&self, labels: &[Label]) -> Vec<SymInt> {
        self.find_axes(labels).into_iter().map(|axis| self.value.shape()[axis].clone()).collect()
    }

    fn filter_labels(&self, predicate: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(predicate).collect()
    }

    /// Sums over the axes whose labels are not in `kept_labels`.
    fn sum_except(self, kept_labels: &[Label]) -> Result<Self> {
        let labels = self.filter_labels(|label| kept_labels.contains(label));
        let summed_axes = self.find_axes(&self.filter_labels(|label| !kept_labels.contains(label)));
        let sums = self.value.sum(&summed_axes.into_iter().map(|axis| axis as i64).collect::<Vec<_>>())?;
        Ok(Term { value: sums.reshape(&self.get_dims(&labels))?, labels })
    }

    /// Multiplies by `other`, and sums over the labels that are not in `kept_labels`.
    fn contract(self, other: Term<'g>, kept_labels: &[Label]) -> Result<Self> {
        let lhs = self.sum_except(&[kept_labels, &other.labels].concat())?;
        let rhs = other.sum_except(&[kept_labels, &lhs.labels].concat())?;
        let batch_labels = lhs.filter_labels(|label| rhs.labels.contains(label) && kept_labels.contains(label));
        let k_labels = lhs.filter_labels(|label| !kept_labels.contains(label));
        let row_labels = lhs.filter_labels(|label| !rhs.labels.contains(label));
        let column_labels = rhs.filter_labels(|label| !lhs.labels.contains(label));
        let k_dims =
            lhs.value.builder().broadcast_shape(&[lhs.get_dims(&k_labels).into(), rhs.get_dims(&k_labels).into()]);
        let reshape_to_matrices = |term: &Term<'g>, free_labels: &[Label]| {
            let batch_dims = term.get_dims(&batch_labels);
            let free_dims = term.get_dims(free_labels);
            let permuted = term.value.permute(&term.find_axes(&[&batch_labels, free_labels, &k_labels].concat()))?;
            let expanded = permuted.expand(&[&batch_dims[..], &free_dims, &k_dims].concat())?;
            expanded.reshape(&[&batch_dims[..], &[SymInt::product(&free_dims), SymInt::product(&k_dims)]].concat())
        };
        let lhs_matrices = reshape_to_matrices(&lhs, &row_labels)?;
        let rhs_matrices = reshape_to_matrices(&rhs, &column_labels)?.transpose()?;
        let result =
            if k_labels.is_empty() { lhs_matrices.mul(rhs_matrices)? } else { lhs_matrices.matmul(rhs_matrices)? };
        let free_dims = [lhs.get_dims(&row_labels), rhs.get_dims(&column_labels)].concat();
        let value = result.reshape_axes(batch_labels.len()..batch_labels.len() + 2, &free_dims)?;
        Ok(Term { value, labels: [batch_labels, row_labels, column_labels].concat() })
    }
}

fn lower_einsum<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    const MAX_INPUTS: usize = 256;
    let equation = op.get_required("equation", OpContext::get_string)?.replace(' ', "");
    let inputs = op.variadic_inputs()?;
    let input_count = inputs.len();
    ensure!(input_count <= MAX_INPUTS, LimitExceeded, "expected at most {MAX_INPUTS} inputs, got {input_count}");
    let (input_terms, output_term) =
        equation.split_once("->").map_or((equation.as_str(), None), |(inputs, output)| (inputs, Some(output)));
    let term_count = input_terms.split(',').count();
    ensure!(
        term_count == input_count,
        InvalidArgument,
        "equation {equation:?} requires {term_count} inputs, got {input_count}"
    );

    let mut terms = Vec::new();
    let mut input_labels = Vec::<Label>::new();
    for (subscripts, input) in input_terms.split(',').zip(&inputs) {
        let labels = parse_labels(subscripts, |letter_count| input.rank().saturating_sub(letter_count))?;
        input_labels.extend(&labels);
        terms.push(Term::new(input.upcast_to_f32()?, labels)?);
    }
    sort_by(&mut input_labels, Label::cmp);
    let output_labels = match output_term {
        Some(subscripts) => parse_labels(subscripts, |_| input_labels.first().map_or(0, |&min| -min.min(0)) as usize)?,
        // The implicit output is the ellipsis, followed by the letters that occur once, in alphabetical order.
        None => {
            let occurrences = input_labels.chunk_by(Label::eq);
            occurrences.filter(|labels| labels.len() == 1 || labels[0] < 0).map(|labels| labels[0]).collect()
        }
    };
    ensure!(
        deduplicate_labels(output_labels.clone()) == output_labels
            && output_labels.iter().all(|label| input_labels.contains(label)),
        InvalidArgument,
        "each output subscript of {equation:?} must be unique and must occur in an input"
    );

    let mut result = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let kept_labels = deduplicate_labels(terms.iter().flat_map(|term| &term.labels).chain(&output_labels).copied());
        result = result.contract(next, &kept_labels)?;
    }
    let result = result.sum_except(&output_labels)?;
    result.value.permute(&result.find_axes(&output_labels))?.cast(inputs[0].dtype())
}
