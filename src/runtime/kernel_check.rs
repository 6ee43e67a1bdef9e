//! Checks a device's language-model kernels against the CPU, because some GPU drivers miscompile shaders silently.

use std::rc::Rc;
use std::sync::Arc;

use super::check_plan::create_check_plan;
use super::execute::{LoadedPlan, RunInputs};
use super::executor::Backend;
use super::host::Host;
use super::verify::compare_elements;
use crate::graph::plan::{Plan, View};
use crate::tensor::{DType, DTypeKind};
use crate::{Result, error};

/// The largest accepted relative error of a float result. The CPU rounds activations to 8 bits, which costs about 1%.
const MAX_RELATIVE_ERROR: f64 = 0.05;

/// Runs a check plan, and returns the bytes of each output.
async fn compute_outputs<H: Host>(host: &H, loaded: &mut LoadedPlan) -> Result<Vec<Vec<u8>>> {
    let allocate = |view: &View| vec![0; view.to_constant_operand().map_or(0, |operand| operand.byte_range().len())];
    let mut outputs: Vec<Vec<u8>> = loaded.plan().outputs.iter().map(|(_, view)| allocate(view)).collect();
    let mut targets: Vec<_> = outputs.iter_mut().map(Vec::as_mut_slice).collect();
    loaded.run_into(host, &RunInputs::new(&|_| unreachable!("a check plan has no inputs")), &mut targets).await?;
    Ok(outputs)
}

fn is_accepted(dtype: DType, expected: &[u8], actual: &[u8]) -> Result<bool> {
    let mismatch = compare_elements(dtype, expected, actual)?;
    Ok(mismatch
        .is_none_or(|mismatch| dtype.kind() == DTypeKind::Float && mismatch.relative_error <= MAX_RELATIVE_ERROR))
}

/// Runs every variant of each step of `check_plan` on `backend`, and describes the first whose result differs from that
/// of `reference`.
async fn find_faulty_kernel(
    host: &impl Host,
    backend: &dyn Backend,
    reference: &dyn Backend,
    check_plan: &Arc<Plan>,
) -> Result<Option<String>> {
    let mut loaded = LoadedPlan::load(host, reference, check_plan.clone(), Rc::default()).await?;
    let expected = compute_outputs(host, &mut loaded).await?;
    loaded = LoadedPlan::load(host, backend, check_plan.clone(), Rc::default()).await?;
    let mut variant_index = 0;
    while loaded.executor.force_variant(variant_index) {
        let actual = compute_outputs(host, &mut loaded).await?;
        for (index, (name, view)) in check_plan.outputs.iter().enumerate() {
            if !is_accepted(view.dtype, &expected[index], &actual[index])? {
                return Ok(Some(format!("the GPU computes the {name} incorrectly, in shader variant {variant_index}")));
            }
        }
        variant_index += 1;
    }
    Ok(None)
}

impl LoadedPlan {
    /// [`Self::load`], followed by a check of each language-model kernel that `plan` uses, on a tiny input. If one is
    /// wrong, the plan is loaded again with [`Backend::create_plain_backend`], and the result includes the reason.
    ///
    /// # Errors
    /// `Unavailable` if a plain kernel is wrong too.
    pub async fn load_checked<H: Host>(
        host: &H,
        backend: &dyn Backend,
        plan: Arc<Plan>,
        files: Rc<[String]>,
    ) -> Result<(Self, Option<String>)> {
        // The check comes second, because its shaders compile while the weights are read.
        let loaded = Self::load(host, backend, plan.clone(), files.clone()).await?;
        let Some(reference) = backend.create_reference_backend() else { return Ok((loaded, None)) };
        let check_plan = Arc::new(create_check_plan(&plan));
        let Some(fault) = find_faulty_kernel(host, backend, &*reference, &check_plan).await? else {
            return Ok((loaded, None));
        };
        drop(loaded);
        let create_error = |fault| error!(Unavailable, "{fault}. Update the GPU driver, or use device \"cpu\".");
        let plain_backend = backend.create_plain_backend().ok_or_else(|| create_error(fault.clone()))?;
        if let Some(fault) = find_faulty_kernel(host, &*plain_backend, &*reference, &check_plan).await? {
            return Err(create_error(fault));
        }
        let reason = format!("{fault}, so the model uses shaders without optional GPU features");
        Ok((Self::load(host, &*plain_backend, plan, files).await?, Some(reason)))
    }
}
