!seed = !torch.vtensor<[],si64>
!sizes = !torch.list<int>
!words = !torch.vtensor<[?,37],si64>
!singles = !torch.vtensor<[?,37],f32>
!doubles = !torch.vtensor<[?,37],f64>

func.func @main(%seed: !seed, %rows: !torch.int, %low: !torch.int, %high: !torch.int)
    -> (!words, !singles, !doubles, !singles) {
  %zero = torch.constant.int 0
  %stream = torch.constant.int 5
  %columns = torch.constant.int 37
  %sizes = torch.prim.ListConstruct %rows, %columns : (!torch.int, !torch.int) -> !sizes
  %0 = torch.aten.seeded_randint %seed, %zero, %sizes, %low, %high
    : !seed, !torch.int, !sizes, !torch.int, !torch.int -> !words
  %1 = torch.aten.seeded_rand %seed, %stream, %sizes : !seed, !torch.int, !sizes -> !singles
  %2 = torch.aten.seeded_rand %seed, %stream, %sizes : !seed, !torch.int, !sizes -> !doubles
  %3 = torch.aten.seeded_randn %seed, %stream, %sizes : !seed, !torch.int, !sizes -> !singles
  return %0, %1, %2, %3 : !words, !singles, !doubles, !singles
}
