# Each factor's standard deviations, named as in "a:b (Intercept)", with its columns in order.
sds_of <- function(covariances) {
  unlist(lapply(names(covariances), function(group) {
    sds <- attr(covariances[[group]], "stddev")
    setNames(sds, paste(paste(sort(strsplit(group, ":")[[1]]), collapse = ":"), names(sds)))
  }))
}
