// A window over three spatial axes, of which the leading ones may have size 1. A coordinate in the leading padding
// wraps around to a large `u32`, so one comparison checks both bounds.

const KERNEL_SIZE = KERNEL_SHAPE.x * KERNEL_SHAPE.y * KERNEL_SHAPE.z;

struct Position { batch: u32, coords: vec3u }

// Converts a row-major `index` in `[batch, shape.x, shape.y, shape.z]` to a position.
fn unravel_index(index: u32, shape: vec3u) -> Position {
    let row = index / shape.z;
    let plane = row / shape.y;
    return Position(plane / shape.x, vec3u(plane % shape.x, row % shape.y, index % shape.z));
}

fn ravel_index(batch: u32, coords: vec3u, shape: vec3u) -> u32 {
    return ((batch * shape.x + coords.x) * shape.y + coords.y) * shape.z + coords.z;
}

// The position in the image of the first kernel element of the window with this row-major index.
fn get_window_origin(window_index: u32) -> Position {
    let position = unravel_index(window_index, get_grid_shape());
    return Position(position.batch, position.coords * STRIDES - get_padding());
}

// The coordinates of a kernel element relative to the window's origin.
fn get_kernel_offset(kernel_index: u32) -> vec3u { return unravel_index(kernel_index, KERNEL_SHAPE).coords * DILATIONS; }
