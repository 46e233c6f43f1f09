/* y = w * x in two ways. Each row of the image `w` is a row of the matrix, four elements to a texel. */
constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;

float partial_sum(read_only image2d_t w, global const float4 *x, int row, int first, int end, int step) {
    float4 sum = 0;
    for (int i = first; i < end; i += step) sum += read_imagef(w, nearest, (int2)(i, row)) * x[i];
    return sum.x + sum.y + sum.z + sum.w;
}

kernel void item_for_each_row(read_only image2d_t w, global const float4 *x, global float *y, int texels) {
    const int row = get_global_id(0);
    y[row] = partial_sum(w, x, row, 0, texels, 1);
}

#define GROUP 64

kernel void group_for_each_row(read_only image2d_t w, global const float4 *x, global float *y, int texels) {
    local float sums[GROUP];
    const int row = get_group_id(0), item = get_local_id(0);
    sums[item] = partial_sum(w, x, row, item, texels, GROUP);
    for (int left = GROUP / 2; left > 0; left /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < left) sums[item] += sums[item + left];
    }
    if (item == 0) y[row] = sums[0];
}
