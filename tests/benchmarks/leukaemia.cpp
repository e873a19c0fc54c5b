// Weibull survival with a Matérn field on a mesh, for TMB: the rival in geometry.py and quick.py.
#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_VECTOR(time);
  DATA_VECTOR(died);
  DATA_MATRIX(X);
  DATA_IVECTOR(vertex);
  DATA_SPARSE_MATRIX(C);
  DATA_SPARSE_MATRIX(G);
  DATA_SPARSE_MATRIX(GG);  // G C⁻¹ G
  PARAMETER_VECTOR(b);
  PARAMETER(log_tau);
  PARAMETER(log_kappa);
  PARAMETER(log_alpha);
  PARAMETER_VECTOR(field);

  Type square = exp(2 * log_kappa);
  Eigen::SparseMatrix<Type> Q = square * square * C + Type(2) * square * G + GG;
  Type cost = density::GMRF(Q)(field);
  vector<Type> level = X * b;
  for (int i = 0; i < time.size(); i++) {
    Type total = level(i) + field(vertex(i)) / exp(log_tau) + exp(log_alpha) * log(time(i));
    cost += exp(total) - died(i) * (total + log_alpha - log(time(i)));
  }
  return cost;
}
