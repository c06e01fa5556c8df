data {
  int N;
  int K;
  matrix[N, K] x;
  array[N] int y;
}
parameters {
  real alpha;
  vector[K] beta;
  real<lower=0> phi;
}
model {
  alpha ~ std_normal();
  beta ~ std_normal();
  phi ~ exponential(1);
  y ~ neg_binomial_2_log_glm(x, alpha, beta, phi);
}
