// Keeps the transformed query of a decode workgroup in workgroup memory.

var<workgroup> staged_query: array<vec4f, HEAD_SIZE / 4u>;

fn stage_query(head: Head, query: u32, thread: u32) {
    for (var index = thread; index < HEAD_SIZE / 4u; index += WORKGROUP_SIZE) {
        staged_query[index] = load_transformed(open_head(query, head.query_head), 4u * index);
    }
    workgroupBarrier();
}

fn load_query(head: Head, query: u32, column: u32) -> vec4f { return staged_query[column / 4u]; }
